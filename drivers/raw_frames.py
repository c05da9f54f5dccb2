"""Frames of one size that lie back to back in one file or in several."""

import bisect
from collections.abc import Callable, Sequence
from io import FileIO
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from photonpipe.errors import InputError
from photonpipe.kernels import U8
from photonpipe.limits import MAX_BLOCK_EVENTS
from photonpipe.sources.block import Sensor

from .format import Events, FrameReader, warn

PIECE_BYTES = 2 << 20
"""Read at once: enough to make Python's share small, and little enough to be scanned from the cache."""


class Run(NamedTuple):
    """Frames that follow one another in one file."""

    path: Path
    offset: int
    first_frame: int
    frames: int

    @property
    def end_frame(self) -> int:
        return self.first_frame + self.frames


class RunReader(FrameReader):
    """Finds the run that holds a frame. Frame numbers that no run holds are gaps."""

    def __init__(self, sensor: Sensor, runs: Sequence[Run], *, cut_short: bool = False) -> None:
        self._runs = [run for run in runs if run.frames]
        if not self._runs:
            raise InputError(f"{sensor.name}: it holds no whole frame. Check its --format, or copy it again.")
        self.sensor = replace(sensor, frames=self._runs[-1].end_frame)
        self.cut_short = cut_short
        edges = pairwise([Run(Path(), 0, 0, 0), *self._runs])
        self.gaps = [range(a.end_frame, b.first_frame) for a, b in edges if a.end_frame < b.first_frame]
        self._ends = [run.end_frame for run in self._runs]
        self._file: FileIO | None = None

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def _run_at(self, frame: int) -> Run:
        if frame >= self._ends[-1]:
            raise EOFError
        return self._runs[bisect.bisect_right(self._ends, frame)]

    def _fill(self, buffer: NDArray[Any], path: Path, offset: int) -> None:
        if self._file is None or self._file.name != str(path):
            self.close()
            self._file = FileIO(str(path))
        read_exactly(self._file, offset, buffer)


class RawFrames(RunReader):
    """Reads into one buffer rather than mapping the file, so memory stays flat and a shrinking file cannot crash it."""

    def __init__(
        self,
        sensor: Sensor,
        runs: Sequence[Run],
        frame_bytes: int,
        decode: Callable[[U8], Events],
        *,
        cut_short: bool = False,
    ) -> None:
        super().__init__(sensor, runs, cut_short=cut_short)
        self._decode = decode
        self._buffer = np.empty((piece_frames(sensor, frame_bytes), frame_bytes), np.uint8)

    def read(self, start: int, stop: int) -> Events:
        run = self._run_at(start)
        data = self._buffer[: min(stop, run.end_frame) - start]
        self._fill(data, run.path, run.offset + (start - run.first_frame) * data.shape[1])
        return self._decode(data)


def piece_frames(sensor: Sensor, frame_bytes: int) -> int:
    return max(1, min(PIECE_BYTES // frame_bytes, MAX_BLOCK_EVENTS // sensor.pixels))


def open_contiguous(
    path: Path, sensor: Sensor, offset: int, frame_bytes: int, decode: Callable[[U8], Events]
) -> RawFrames:
    """A file whose header promises `sensor.frames` frames from `offset` on."""
    promised = sensor.frames or 0
    present = min(promised, max(0, path.stat().st_size - offset) // frame_bytes)
    reader = RawFrames(sensor, [Run(path, offset, 0, present)], frame_bytes, decode, cut_short=present < promised)
    if reader.cut_short:
        warn(path, f"it is cut short: {promised - present:,} of its {promised:,} frames are missing.")
    return reader


def read_exactly(file: FileIO, offset: int, buffer: NDArray[Any]) -> None:
    file.seek(offset)
    rest = buffer.data.cast("B")
    while rest:
        if not (count := file.readinto(rest)):
            raise InputError(f"{file.name}: the file shrank while it was read. Wait until it is written.")
        rest = rest[count:]
