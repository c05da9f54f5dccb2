"""A grid of locations, and what a search needs of the evidence at each."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..kernels import F64, I64, U16, U32, Bools, lean_kernel
from ..pixelmap.guard import Guard
from ..pixelmap.mapping import PixelMap
from ..sources.block import Sensor, Shape
from ..stopping.boundaries import is_above

GO_ON, ABSENT, PRESENT, EXHAUSTED = -1, 0, 1, 2


@dataclass(frozen=True)
class Grid:
    """Locations of one shape tile the input, and count along its rows."""

    rows: int
    columns: int
    tile: Shape

    @property
    def locations(self) -> int:
        return self.rows * self.columns

    @property
    def input_shape(self) -> Shape:
        return self.rows * self.tile[0], self.columns * self.tile[1], self.tile[2]

    def split(self, inputs: I64) -> tuple[I64, I64]:
        """The location of each input, and its index within that location."""
        height, width, channels = self.tile
        shape = channels, self.rows, height, self.columns, width
        channel, row, y, column, x = np.unravel_index(inputs, shape)
        return row * self.columns + column, (channel * height + y) * width + x


@lean_kernel
def crossing(surfaces: F64, log_ratios: F64) -> int:
    """Which boundary has been passed, if any. `surfaces` holds that of "absent", then that of "present"."""
    if is_above(surfaces[PRESENT], log_ratios):
        return PRESENT
    return GO_ON if is_above(surfaces[ABSENT], log_ratios) else ABSENT


class LocalEvidence(ABC):
    """Each location's log likelihood ratio of holding the target."""

    drifts: F64
    """About how many nats each location gathers in a unit of exposure."""
    frame_limit: int
    exact: bool
    log_ratios: F64
    pixel_locations: I64
    informative: Bools
    """The sensor pixels that are worth lighting while their location is."""

    @abstractmethod
    def prepare(self, sensor: Sensor, pixel_map: PixelMap, surfaces: F64) -> None:
        """Build and compile for this sensor. `surfaces` may be filled in afterwards, once `drifts` is known."""

    @abstractmethod
    def guard(self, sensor: Sensor, pixel_map: PixelMap, *, active: bool) -> Guard | None:
        """What keeps hot pixels from passing for a target."""

    @abstractmethod
    def take(self, offsets: U32, pixels: U32, counts: U16, start: int, stop: int) -> tuple[int, int, int]:
        """Gives the first frame not taken, the photons that counted, and the crossing."""

    @abstractmethod
    def use(self, pixels: Bools) -> None:
        """Count only these pixels from now on."""

    @abstractmethod
    def clear(self) -> None:
        """Forget the trial."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Provenance as JSON values."""
