"""Photons that each carry a time, cut into frames of one period."""

import math
from abc import abstractmethod
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from photonpipe.errors import InputError
from photonpipe.kernels import I64, U32, lean_kernel
from photonpipe.limits import MAX_BLOCK_EVENTS
from photonpipe.sources.block import Sensor

from .format import Events, FrameReader, Progress, Totals, warn

MAX_FRAMES = 1 << 44
_BLOCK_FRAMES = 1 << 16
_BATCH_TAGS = 1 << 13

Tags = tuple[I64, U32]
"""The time in ticks, and the pixel, of each photon. The arrays are handed over for good."""


class _Batch(NamedTuple):
    frames: I64
    pixels: U32
    earliest: int


@lean_kernel
def _to_frames(ticks: I64, origin: int, ticks_per_frame: float) -> tuple[int, int]:
    """ticks = floor((ticks - origin) / ticks_per_frame), held within -1 to MAX_FRAMES. Gives the least and the most."""
    least, most = MAX_FRAMES, -1
    for index in range(len(ticks)):
        frame = int(min(max(np.floor((ticks[index] - origin) / ticks_per_frame), -1.0), float(MAX_FRAMES)))
        ticks[index], least, most = frame, min(least, frame), max(most, frame)
    return least, most


@lean_kernel
def _find_offsets(frames: I64, start: int, offsets: U32) -> None:
    """offsets[i] = how many of the sorted frames lie before start + i. It begins as zeros, with room for them all."""
    for index in range(len(frames)):
        offsets[np.uint64(frames[index] - start + 1)] = index + 1
    highest = np.uint32(0)
    for index in range(len(offsets)):
        offsets[index] = highest = max(highest, offsets[index])


class TagReader(FrameReader):
    """A subclass yields tags in about the order of their times. A frame goes out once no tag read ahead precedes it."""

    lookahead_tags = 1 << 10
    """How many tags are read ahead at least, and so how far out of order one may come."""
    starts_at_zero = True
    """Otherwise the clock runs free, and the first frame begins with the earliest tag."""

    def __init__(self, sensor: Sensor, tick_s: float) -> None:
        if not 0 < tick_s < math.inf:
            raise InputError(f"{sensor.name}: its clock's tick is {tick_s} s. The file is damaged: copy it again.")
        self.sensor, self.tick_s = sensor, tick_s
        self.needs_period = sensor.frame_period_s is None
        self.last_tick = -1
        """The latest time that the file shows, with or without a photon. A subclass may move it on."""
        self.unplaced = 0
        """Photons that belong to no pixel, which a subclass counts."""
        self._sorted = self._sorted_batches()
        self._frames, self._pixels, self._complete = np.zeros(0, np.int64), np.zeros(0, np.uint32), 0

    @abstractmethod
    def tags(self) -> Iterator[Tags]:
        """Some ten thousand at a time, with every pixel inside the sensor. It is called once."""

    def read(self, start: int, stop: int) -> Events:
        if self.skip(start, start + 1) <= start:
            raise EOFError
        stop = min(stop, self._complete, start + _BLOCK_FRAMES)
        first, end = self._frames.searchsorted((start, stop))
        offsets = np.zeros(stop - start + 1, np.uint32)
        _find_offsets(self._frames[first:end], start, offsets)
        return offsets, self._pixels[first:end], None

    def skip(self, start: int, stop: int) -> int:
        while self._complete < stop and (batch := next(self._sorted, None)):
            self._frames, self._pixels, self._complete = batch
        return min(stop, self._complete)

    def close(self) -> None:
        """For a subclass that keeps a file open."""

    def totals(self, progress: Progress) -> Totals:
        photons, latest, origin = 0, -1, 0 if self.starts_at_zero else None
        for ticks, _ in self.tags():
            if len(ticks):
                origin = int(ticks.min()) if origin is None else min(origin, int(ticks.min()))
                latest = max(latest, int(ticks.max()))
            photons += len(ticks)
            progress(photons, None)
        origin = origin or 0
        frames = None if self.needs_period else self._final_count(self._frame_count(latest - origin), origin)
        span = max(latest, self.last_tick) - origin
        return Totals(frames, photons + self.unplaced, max(span, 0) * self.tick_s)

    def _ticks_per_frame(self) -> float:
        # Without the rounding, 1e-3 / 1e-8 would put a photon on a frame's edge into the wrong frame.
        ticks = max((self.sensor.frame_period_s or math.inf) / self.tick_s, 1 / MAX_FRAMES)
        return float(round(ticks)) if 1 <= ticks < 2**53 and math.isclose(ticks, round(ticks), rel_tol=1e-14) else ticks

    def _frame_count(self, span_ticks: int) -> int:
        """The frames that begin within a span, which counts from the first one's start."""
        frames = span_ticks / self._ticks_per_frame() + 1 if span_ticks >= 0 else 0
        self._check_frames(frames)
        return math.floor(frames)

    def _check_frames(self, frames: float) -> None:
        if frames > MAX_FRAMES:
            raise InputError(f"{self.sensor.name}: it makes over {MAX_FRAMES:,} frames. Use a longer --frame-period.")

    def _batches(self) -> Iterator[_Batch]:
        """The tags with frames for times. The last batch is empty, and its `earliest` is the number of frames."""
        tags, opening, origin = _gathered(self.tags()), list[Tags](), 0
        if not self.starts_at_zero:
            while sum(len(ticks) for ticks, _ in opening) < self.lookahead_tags and (more := next(tags, None)):
                opening.append(more)
            origin = min((int(ticks.min()) for ticks, _ in opening), default=0)
        ticks_per_frame, frames = self._ticks_per_frame(), 0
        while more := opening.pop(0) if opening else next(tags, None):
            earliest, latest = _to_frames(more[0], origin, ticks_per_frame)
            frames = max(frames, latest + 1)
            self._check_frames(frames)
            yield _Batch(*more, earliest)
        yield _empty_batch(self._final_count(frames, origin))

    def _final_count(self, lit_frames: int, origin: int) -> int:
        """The file's frames, given those up to its last photon."""
        return max(lit_frames, self._frame_count(self.last_tick - origin))

    def _sorted_batches(self) -> Iterator[tuple[I64, U32, int]]:
        """Tags in the order of their frames, and the number of frames that are complete with them."""
        # The empty batch at the head lets a file with no photon give its dark frames.
        batches, ahead, waiting = self._batches(), deque([_empty_batch(0)]), list[Tags]()
        complete = late = 0
        while True:
            while sum(len(each.frames) for each in ahead) - len(ahead[0].frames) < self.lookahead_tags:
                if (batch := next(batches, None)) is None:
                    break
                if batch.earliest < complete and len(batch.frames):
                    in_time = batch.frames >= complete
                    late += len(in_time) - int(in_time.sum())
                    batch = _Batch(batch.frames[in_time], batch.pixels[in_time], complete)
                ahead.append(batch)
            waiting.append(ahead.popleft()[:2])
            if not ahead:
                break
            if sum(len(frames) for frames, _ in waiting) > MAX_BLOCK_EVENTS:
                raise InputError(
                    f"{self.sensor.name}: frame {complete:,} has over {MAX_BLOCK_EVENTS:,} photons."
                    " Use a shorter --frame-period."
                )
            if (earliest := min(each.earliest for each in ahead)) > complete:
                frames, pixels = _merged(waiting)
                complete = earliest
                end = frames.searchsorted(complete)
                waiting = [(frames[end:], pixels[end:])]
                yield frames[:end], pixels[:end], complete
        if late:
            warn(
                self.sensor.name, f"{late:,} photons came too far out of order to join their frames, and are left out."
            )


def trimmed(ticks: I64, pixels: U32, found: int) -> Tags:
    """The first tags in two buffers. A few are copied out, or reading ahead would keep many buffers in memory."""
    if 4 * found < len(ticks):
        return ticks[:found].copy(), pixels[:found].copy()
    return ticks[:found], pixels[:found]


def joined(parts: list[Tags]) -> Tags:
    if len(parts) == 1:
        return parts[0]
    return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])


def _empty_batch(earliest: int) -> _Batch:
    return _Batch(np.zeros(0, np.int64), np.zeros(0, np.uint32), earliest)


def _gathered(pieces: Iterator[Tags]) -> Iterator[Tags]:
    """Small pieces joined, so that the batches read ahead stay few however rare photons are in the file."""
    parts, count = list[Tags](), 0
    for piece in pieces:
        if len(piece[0]):
            parts.append(piece)
            count += len(piece[0])
        if count >= _BATCH_TAGS:
            yield joined(parts)
            parts, count = [], 0
    if parts:
        yield joined(parts)


def _merged(parts: list[Tags]) -> Tags:
    frames, pixels = joined(parts)
    if (frames[1:] < frames[:-1]).any():
        order = frames.argsort(kind="stable")
        return frames[order], pixels[order]
    return frames, pixels
