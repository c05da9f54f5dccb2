"""Following one trial step by step, for the page to show in slow motion."""

from collections.abc import Sequence

import numpy as np

from ..deciding.decider import Decider
from ..deciding.decision import Decision
from ..sources.block import Block
from ..sources.events import slice_block
from .messages import Photons, Step

_STEPS_PER_E_FOLD = 24
_MAX_STEP_EVENTS = 4096
_MAX_STEP_BLOCKS = 256
_MAX_CLASSES_SHOWN = 12


def sample_photons(blocks: Sequence[Block], limit: int, phase: int) -> Photons:
    """About `limit` of the blocks' events at most, evenly spread. Successive phases pick different ones."""
    if not blocks:
        return Photons(b"", None)
    pixels = [block.pixels for block in blocks]
    stride = sum(map(len, pixels)) // limit | 1  # Odd, so that it does not keep to a few of the sensor's columns.
    picked = slice(phase % stride, None, stride)
    if stride > 1:
        pixels = [part[picked] for part in pixels]
    counts = None
    if any(block.counts is not None for block in blocks):
        parts = [
            np.ones_like(part) if block.counts is None else block.counts[picked]
            for block, part in zip(blocks, pixels, strict=True)
        ]
        counts = np.concatenate(parts, dtype="<u4").tobytes()
    return Photons(np.concatenate(pixels, dtype="<u4").tobytes(), counts)


class Tracer:
    """Feeds a trial to the decider in slices, and notes the evidence after each.

    Decisions do not depend on block sizes, so this changes none. The slices grow with the exposure, which keeps a
    trial of a million frames to 300 steps. An `active` decider reviews its gate after each block, so it gets no slices.
    """

    def __init__(self, decider: Decider, number: int, *, active: bool) -> None:
        self._decider, self._active = decider, active
        self.number = number
        self.steps: list[Step] = []
        self._unshown: list[Block] = []
        self._frames = self._photons = 0
        self._next_step_frames = 1
        self._deciding: tuple[Block, int] | None = None

    def advance(self, block: Block, start: int) -> tuple[int, Decision | None]:
        """As `Decider.advance`. The deciding step is left to `finish`, so that the stop does not wait for it."""
        if start == block.frames:
            return self._decider.advance(block, start)
        while start < block.frames:
            end = block.frames if self._active else min(block.frames, start + self._next_step_frames - self._frames)
            piece = block if end - start == block.frames else slice_block(block, start, end)
            taken, decision = self._decider.advance(piece, 0)
            start += taken
            if decision is not None:
                self._deciding = piece, taken
                return start, decision
            self._count(piece)
            if self._frames >= self._next_step_frames:
                self._note_step()
        return start, None

    def finish(self) -> None:
        """Call it once the trial is over, before the decider is reset."""
        if self._deciding:
            piece, taken = self._deciding
            self._count(slice_block(piece, 0, taken))
            self._note_step()

    def _count(self, taken: Block) -> None:
        self._frames += taken.frames
        if len(taken.pixels):
            counted = self._decider.pixel_map.weights[taken.pixels] > 0
            self._photons += int((counted if taken.counts is None else taken.counts[counted]).sum())
            if len(self._unshown) < _MAX_STEP_BLOCKS:
                self._unshown.append(taken)

    def _note_step(self) -> None:
        log_posteriors, threshold = self._decider.evidence()
        leading = np.argsort(-log_posteriors)[:_MAX_CLASSES_SHOWN]
        arrived = sample_photons(self._unshown, _MAX_STEP_EVENTS, len(self.steps))
        shown = log_posteriors[leading].tolist()
        self.steps.append(Step(self._frames, self._photons, arrived, leading.tolist(), shown, float(threshold)))
        self._unshown.clear()
        self._next_step_frames = self._frames + 1 + self._frames // _STEPS_PER_E_FOLD
