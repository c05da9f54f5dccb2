"""PicoQuant's PTU. A scan's pixels are its positions, and a point measurement's are its detector channels."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from photonpipe.errors import InputError
from photonpipe.inputs.damage import reading
from photonpipe.kernels import I64, U32, lean_kernel
from photonpipe.sources.block import Sensor

from .format import Format, Match, starts_with
from .ptu_records import MAGIC, Records
from .ptu_scan import ScanReader, find_geometry
from .time_tags import TagReader, Tags, trimmed


@lean_kernel
def _list_photons(
    records: NDArray[Any], shift: int, lowest: int, width: int, ticks: I64, pixels: U32
) -> tuple[int, int]:
    """Keep the photons of `width` channels from `lowest` on. Gives how many those are, and how many of all channels."""
    found = photons = 0
    for index in range(len(records)):
        channel = int(records[index]["channel"])
        ticks[found], pixels[found] = np.int64(records[index]["time"]) + shift, channel - lowest
        found += (channel >= lowest) & (channel < lowest + width)
        photons += channel >= 0
    return found, photons


class PointReader(TagReader):
    def __init__(self, records: Records, frame_period_s: float | None, channel: int | None) -> None:
        self._records, self._lowest = records, channel or 0
        width = records.channels() if channel is None else 1
        sensor = Sensor(name=str(records.path), height=1, width=width, binary=False, frame_period_s=frame_period_s)
        super().__init__(sensor, records.tick_s)
        self.cut_short = records.cut_short

    def tags(self) -> Iterator[Tags]:
        for piece, shift in self._records.pieces():
            ticks, pixels = np.empty(len(piece), np.int64), np.empty(len(piece), np.uint32)
            found, photons = _list_photons(piece, shift, self._lowest, self.sensor.width, ticks, pixels)
            self.unplaced += photons - found
            self.last_tick = max(self.last_tick, shift + int(piece["time"][-1]))
            yield trimmed(ticks, pixels, found)


def _open(path: Path, *, frame_period_s: float | None = None, channel: int | None = None) -> TagReader:
    """`channel` keeps one detector, counted from 0. A scan otherwise sums them."""
    if channel is not None and not 0 <= channel < 128:
        raise InputError(f"{path}: channel must be from 0 to 127, not {channel}.")
    records = Records(path)
    with reading(path, "PTU"):
        geometry = find_geometry(records)
    if geometry is None:
        return PointReader(records, frame_period_s, channel)
    return ScanReader(records, geometry, frame_period_s, channel)


def _recognise(path: Path) -> Match:
    # The name is enough to send a false one here, where the message can say what is wrong with it.
    return Match.CERTAIN if starts_with(path, MAGIC) or (path.is_file() and path.suffix.lower() == ".ptu") else Match.NO


FORMAT = Format("PicoQuant PTU", _recognise, _open)
