"""Plain counts as (T, H, W) or (T, H, W, C), whatever file holds them."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from photonpipe.errors import InputError
from photonpipe.sources.block import Sensor
from photonpipe.sources.events import dense_events

from .format import Events, FrameReader
from .raw_frames import RawFrames, open_contiguous, piece_frames

SLAB_BYTES = 64 << 20
_MAX_CHANNELS = 4
_MAX_FRAMES = 1 << 62


def stack_sensor(path: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Sensor:
    """Only bool is binary: nothing short of reading it all shows that integers never pass 1."""
    if dtype.kind not in "buif":
        raise InputError(f"{path}: it holds {dtype}, not photon counts. Save bool or integer frames.")
    full = (1, *shape) if len(shape) == 2 else shape
    if len(full) not in (3, 4) or not 0 < full[0] < _MAX_FRAMES or math.prod(full[3:]) > _MAX_CHANNELS:
        raise InputError(f"{path}: it has the shape {shape}. Save frames as (T, H, W), or (T, H, W, 3) for colour.")
    frames, height, width, channels = (*full, 1)[:4]
    return Sensor(
        name=str(path), height=height, width=width, channels=channels, binary=dtype.kind == "b", frames=frames
    )


def count_events(frames: NDArray[Any], name: object) -> Events:
    """Floats are taken where they are whole numbers, since MATLAB and ImageJ save counts so."""
    frames = frames.reshape(len(frames), -1)
    if frames.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            counts = frames.astype(np.uint16)
        if not np.array_equal(counts, frames):
            raise InputError(f"{name}: {frames[counts != frames][0]} is not a count of photons. Save the raw counts.")
        frames = counts
    try:
        return dense_events(frames)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def open_contiguous_stack(path: Path, sensor: Sensor, dtype: np.dtype[Any], offset: int) -> RawFrames:
    frame_bytes = sensor.pixels * dtype.itemsize
    return open_contiguous(path, sensor, offset, frame_bytes, lambda data: count_events(data.view(dtype), path))


class SlabReader(FrameReader):
    """For files that are costly to enter, such as compressed ones: fetches `slab_frames` at a time, and keeps them."""

    def __init__(
        self,
        sensor: Sensor,
        slab_frames: int,
        fetch: Callable[[int, int], NDArray[Any]],
        close: Callable[[], object] = lambda: None,
        *,
        decode: Callable[[NDArray[Any]], Events] | None = None,
    ) -> None:
        self.sensor = sensor
        self._decode = decode or partial(count_events, name=sensor.name)
        self._slab_frames, self._fetch, self._close = slab_frames, fetch, close
        self._frames = sensor.frames or 0
        self._first = 0
        self._slab: NDArray[Any] = np.empty(0)

    def read(self, start: int, stop: int) -> Events:
        if start >= self._frames:
            raise EOFError
        if start >= self._first + len(self._slab):
            self._slab = np.empty(0)
            self._first = start - start % self._slab_frames
            self._slab = self._fetch(self._first, min(self._first + self._slab_frames, self._frames))
        frames = min(stop - start, piece_frames(self.sensor, self._slab[0].nbytes))
        return self._decode(self._slab[start - self._first :][:frames])

    def close(self) -> None:
        self._close()
