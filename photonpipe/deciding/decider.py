"""What the pipeline needs of any sequential test."""

from abc import ABC, abstractmethod
from typing import Any

from numpy.typing import ArrayLike

from ..kernels import F64, Bools
from ..pixelmap.guard import Guard
from ..pixelmap.mapping import Mapping, PixelMap, map_sensor
from ..sources.block import NOTHING, Block, Sensor, Shape
from ..sources.events import Scanner
from .decision import Decision


class Decider(ABC):
    """Takes frames until it is sure. A subclass sets the attributes below, then calls `attach` on its own shape."""

    labels: tuple[str, ...]
    input_shape: Shape
    free_running = False
    """It finds its own trials in an endless stream, so frames may pass with no trial under way."""
    nothing_truth = NOTHING
    """The label that is right where the source shows nothing."""
    guard: Guard | None = None
    """Where hot pixels would mislead it, `_prepare` sets one, and every block is inspected before `advance`."""
    wanted_gate: Bools | None = None
    """Sensor pixels to keep lit. The pipeline sends this to the source, and sets it back to None."""
    _decision: Decision | None = None

    def attach(self, sensor: Sensor, mapping: Mapping | None = None) -> None:
        """Get ready for frames from this sensor, and start afresh. Any compiling happens here."""
        self.sensor = sensor
        self.pixel_map = map_sensor(sensor, self.input_shape, mapping or Mapping())
        self._scanner = Scanner(sensor.shape)
        self._prepare(sensor, self.pixel_map)
        self.reset()

    def push(self, frames: ArrayLike) -> Decision | None:
        """Take (H, W) or (T, H, W) counts, with a last axis for colour. Gives None until the test stops.

        Frames after the stop are not used, and the decision stands until `reset`.
        """
        if self._decision is None:
            for block in self._scanner.blocks(frames):
                if self.guard is not None:
                    self.guard.inspect(block)
                self._decision = self.advance(block, 0)[1]
                if self._decision is not None:
                    if self.guard is not None:
                        self.guard.forget()  # The caller may push these frames again.
                    break
        return self._decision

    def reset(self) -> None:
        """Begin the next trial."""
        self._decision = None
        self._restart()

    def truths(self, sensor: Sensor) -> list[int]:
        """The label that is right for each of the sensor's named classes."""
        from ..inputs.tables import class_indices

        return [int(label) for label in class_indices(sensor.class_names, self.labels, sensor.name)]

    @abstractmethod
    def advance(self, block: Block, start: int) -> tuple[int, Decision | None]:
        """Take a checked block's frames from index `start`. Gives the index of the first frame not taken.

        That is the end of the block unless there is a decision, after which the caller calls `reset`.
        The block's arrays may be reused once this returns.
        """

    @abstractmethod
    def conclude(self) -> Decision | None:
        """The frames have run out: the best guess so far, marked truncated, or None if no trial was under way."""

    @abstractmethod
    def evidence(self) -> tuple[F64, float]:
        """The log posterior of each label, then of "nothing there" if it has one, and the log odds that would stop."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Provenance as JSON values. The keys include `kind`, `error` and whether that error is `certified`."""

    @abstractmethod
    def _prepare(self, sensor: Sensor, pixel_map: PixelMap) -> None:
        """Build and warm up whatever depends on the sensor."""

    @abstractmethod
    def _restart(self) -> None:
        """Forget the trial."""
