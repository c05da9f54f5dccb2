"""The contract of a source: the emulator, a camera, a file and a ZeroMQ client alike."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Self

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from .block import Block, Sensor

if TYPE_CHECKING:
    from ..pixelmap.mapping import Mapping


class Start(Struct, frozen=True):
    """A run begins, and wants this many trials (None: no end). Only a source that works ahead of `read` need care."""

    trials: int | None


class Stop(Struct, frozen=True):
    """End the trial once the frames before `end_frame` are out, or at once if they are. Ignored if it has ended."""

    trial: int
    end_frame: int


class Gate(Struct, frozen=True, eq=False):
    """Light only these pixels for the rest of the trial. A block reports when it took effect, if it ever does."""

    trial: int
    lit: NDArray[np.bool_]


Control = Start | Stop | Gate


class Source(ABC):
    """Trials count up from 0, and frames from 0 across them. A trial starts at the first `read` after the last ended.

    A trial goes on until it is stopped or runs out of frames. Either way its final block has `last` set.
    """

    sensor: Sensor
    mapping: "Mapping | None" = None
    """The region, binning and calibration that a run uses unless it is given others, as stored in a recording."""

    @abstractmethod
    def read(self, timeout_s: float) -> Block | None:
        """The next block, or None if there is none within about `timeout_s`. Raises `EOFError` after the last."""

    @abstractmethod
    def control(self, message: Control) -> None:
        """Take a message without waiting for it to take effect. A source ignores what it cannot do."""

    @abstractmethod
    def close(self) -> None:
        """Stop exposing and let go of everything, within a second. Closing twice is harmless."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.sensor.name}: {self.sensor.height}x{self.sensor.width}>"
