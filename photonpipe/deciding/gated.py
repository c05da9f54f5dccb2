"""What templates and search share: a limit in frames, the pixel gate and the dose."""

from abc import abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..kernels import U16, U32, Bools
from ..pixelmap.mapping import DROPPED, PixelMap
from ..sources.block import NO_COUNTS, Block, Sensor
from ..stopping.goal import Goal
from ..stopping.rule import Rule
from .decision import Decision
from .exact import ExactDecider

# The gate is reviewed as often as this much evidence arrives, but a review's work must not outweigh the frames'.
_REVIEW_NATS = 0.25
_REVIEWED_PIXELS_A_FRAME = 2048


class GatedDecider(ExactDecider):
    """The evidence follows the gate that the source reports, so it is exact whenever, and whether, a request is met."""

    goal: Goal
    rule: Rule
    active: bool
    nats_per_frame: float
    """How fast a typical scene draws away from its nearest rival."""
    _mapped: Bools
    _asked: Bools
    _lit: Bools | None
    """None until the source has reported a gate."""
    _frames: int

    def set_gate(self, lit: ArrayLike) -> None:
        """Only these sensor pixels are lit from the next frame on. A run calls this, and so may your own loop."""
        mask = np.array(lit, order="C").ravel()
        if mask.dtype != bool or mask.size != self.sensor.pixels:
            raise InputError(f"a gate is one bool for each of the sensor's {self.sensor.pixels:,} pixels.")
        self._lit, self._lit_pixels = mask, int(np.count_nonzero(mask))
        self._use(mask & self._mapped)

    def advance(self, block: Block, start: int) -> tuple[int, Decision | None]:
        if start == 0:
            self._dose += self._lit_pixels * block.lost
            if block.gate is not None:
                self.set_gate(block.gate)
        stop = min(block.frames, start + self.goal.max_frames - self._frames)
        counts = NO_COUNTS if block.counts is None else block.counts
        end, photons, stopped = self._take(block.offsets, block.pixels, counts, start, stop)
        self._frames += end - start
        self._photons += photons
        self._dose += self._lit_pixels * (end - start)
        if stopped or self._frames == self.goal.max_frames:
            return end, self._decide(forced=not stopped or self._is_exhausted())
        if self.active and self._frames >= self._next_review:
            self._review()
        return end, None

    def conclude(self) -> Decision | None:
        return self._decide(forced=False, truncated=True) if self._frames else None

    def _decide(self, *, forced: bool, truncated: bool = False) -> Decision:
        label, confidence, location = self._answer()
        dose = self._dose if self.active or self._lit is not None else None
        return Decision(label, self._frames, self._photons, confidence, forced, truncated, location, dose=dose)

    def _review(self) -> None:
        wait = max(_REVIEW_NATS / self.nats_per_frame, self.sensor.pixels / _REVIEWED_PIXELS_A_FRAME, 1)
        self._next_review = self._frames + int(wait)
        wanted = self._worth_lighting() & self._mapped
        if not np.array_equal(wanted, self._asked):
            self.wanted_gate = self._asked = wanted

    def _turn_binary(self) -> None:
        lit = self._lit
        super()._turn_binary()
        if lit is not None:
            self.set_gate(lit)

    def _prepare(self, sensor: Sensor, pixel_map: PixelMap) -> None:
        self._mapped = self._asked = pixel_map.targets != DROPPED
        self._lit, self._lit_pixels = None, sensor.pixels

    def _restart(self) -> None:
        self._frames = self._photons = self._dose = self._next_review = 0
        # A source without triggers has one endless trial, so its gate stays as it is.
        if self._lit is not None and self.sensor.triggered:
            self._lit, self._lit_pixels = None, self.sensor.pixels
            self._use(self._mapped)
        if self.active:
            self._review()
            self.wanted_gate = self._asked

    def describe(self) -> dict[str, Any]:
        return {
            **self.goal.describe(),
            "priors": np.exp(self.rule.log_priors).tolist(),
            "costs": self.rule.costs.tolist() or None,
            "active": self.active,
        }

    def _is_exhausted(self) -> bool:
        """Whether the test stopped for a limit of the evidence's own."""
        return False

    @abstractmethod
    def _take(self, offsets: U32, pixels: U32, counts: U16, start: int, stop: int) -> tuple[int, int, bool]:
        """Gives the first frame not taken, the photons that counted, and whether the test has stopped."""

    @abstractmethod
    def _answer(self) -> tuple[int, float, int | None]:
        """The label, its probability and its location."""

    @abstractmethod
    def _use(self, pixels: Bools) -> None:
        """Count only these pixels from now on."""

    @abstractmethod
    def _worth_lighting(self) -> Bools:
        """The sensor pixels that still matter."""
