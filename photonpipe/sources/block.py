"""The values that pass between a source and the pipeline."""

import math
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from ..errors import InputError
from ..limits import MAX_PIXELS

NOTHING = -1
"""The label, or the truth, of a scene with nothing in it."""
UNKNOWN = -2
"""The truth of a scene that nobody labelled."""

NO_COUNTS = np.zeros(0, np.uint16)
"""What a kernel takes in place of `counts` that are None."""

Shape = tuple[int, int, int]
"""Height, width and channels. A pixel's index is `(row * width + column) * channels + channel`."""

Count = Annotated[int, Meta(ge=0, le=1 << 62)]


class Sensor(Struct, frozen=True, kw_only=True):
    """What a source says of itself before its first frame."""

    name: str
    height: int
    width: int
    channels: int = 1
    binary: bool = True
    """No pixel counts more than one photon in a frame."""
    frame_period_s: float | None = None
    ppp_per_frame: float | None = None
    """The photons that a white pixel expects in a frame, where the light is known."""
    live: bool = False
    """It cannot wait for a slow reader, and loses frames instead."""
    triggered: bool = True
    """It marks trials. Otherwise all its frames belong to trial 0, and each decision begins the next test."""
    trials: Count | None = None
    """How many trials make one pass over what it shows."""
    frames: Count | None = None
    class_names: tuple[str, ...] = ()
    """What `Block.truth` indexes. Without names, it indexes the model's classes."""
    has_hot_pixels: bool = False
    """Some pixels are known to fire without light, so a network needs a calibration."""
    settings: dict[str, str | int | float | bool] = {}
    """Anything else that a log should remember, such as a seed."""

    def __post_init__(self) -> None:
        if min(self.shape) < 1 or self.pixels > MAX_PIXELS:
            raise InputError(f"{self.name}: a sensor has 1 to {MAX_PIXELS:,} pixels, not {self.shape}.")
        for name, value in ("frame period", self.frame_period_s), ("light level", self.ppp_per_frame):
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"{self.name}: the {name} must be above zero, not {value}.")

    @property
    def shape(self) -> Shape:
        return self.height, self.width, self.channels

    @property
    def pixels(self) -> int:
        return self.height * self.width * self.channels


class Block(Struct, frozen=True, gc=False, eq=False):
    """Consecutive frames of one trial, as events. A block may hold no frame, to end a trial or report a gap.

    Frame `i` holds `pixels[offsets[i]:offsets[i + 1]]`, in any order. `offsets` starts at 0 and ends at `len(pixels)`.
    Unless the sensor is binary, a pixel may repeat. The arrays are contiguous, and belong to whoever reads the block.
    A block's `first_frame` is the previous block's `end_frame`, plus `lost`, plus `skipped`.
    """

    trial: int
    first_frame: int
    offsets: NDArray[np.uint32]
    pixels: NDArray[np.uint32]
    counts: NDArray[np.uint16] | None = None
    """The photons of each event, or None for one each."""
    exposure_s: float = 0.0
    """The exposure of each frame, or 0 if it is not known."""
    truth: int = UNKNOWN
    last: bool = False
    """The trial ends with this block."""
    lost: int = 0
    """Frames of this trial, just before this block, that were exposed and are gone."""
    skipped: int = 0
    """Frames of this trial, just before this block, that the source passed over because of a `Stop`."""
    pause_s: float = 0.0
    """How long the sensor took no frames just before this block, as between a camera's bursts."""
    gate: NDArray[np.bool_] | None = None
    """Which pixels are lit from `first_frame` on, if that changed here. Every trial starts with all of them lit."""
    due_ns: int = 0
    """When the first frame's exposure ended, on `time.perf_counter_ns`, or 0 for a source that is not paced."""
    sent_ns: int = 0
    """When the block left a server, on the same clock, or 0 if it crossed no link."""

    @property
    def frames(self) -> int:
        return len(self.offsets) - 1

    @property
    def end_frame(self) -> int:
        return self.first_frame + len(self.offsets) - 1


def no_frames() -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """The `offsets` and `pixels` of a block that only ends a trial or reports a gap."""
    return np.zeros(1, np.uint32), np.zeros(0, np.uint32)
