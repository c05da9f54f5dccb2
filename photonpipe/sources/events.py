"""Frames as events: from dense or packed frames and back, and the check that makes a block safe for kernels."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError, SourceError
from ..kernels import U8, U16, U32, U64, bind, lean_kernel
from ..limits import MAX_BLOCK_EVENTS, MAX_BLOCK_FRAMES
from ..simd import count_ones, lowest_one, nonzero_bytes, nonzero_words
from .block import Block, Sensor, Shape

_MAX_COUNT = np.iinfo(np.uint16).max
_SCAN_BYTES = 1 << 17
_NO_TABLE = np.zeros(0, np.uint32)
_UINT8, _UINT16, _UINT32, _BOOL = map(np.dtype, (np.uint8, np.uint16, np.uint32, np.bool_))
_AS_THEY_ARE = frozenset({_BOOL, _UINT8, _UINT16})


@lean_kernel
def _scan_dense(data: U8, pixel_count: int, size: int, offsets: U32, pixels: U32, counts: U16) -> int:
    """List the pixels that are not zero, each `size` bytes long and little-endian. Gives how many there are.

    If there may be no room for them, it gives up with -1.
    """
    frame_bytes, found = pixel_count * size, 0
    for frame in range(len(data) // frame_bytes):
        base = frame * frame_bytes
        for start in range(0, frame_bytes, 64):
            lit = nonzero_bytes(data, base + start, min(64, frame_bytes - start))
            if not lit:
                continue
            if found + 64 > len(pixels):
                return -1
            if size == 2:
                lit = (lit | lit >> np.uint64(1)) & np.uint64(0x5555555555555555)
            while lit:
                byte = start + lowest_one(lit)
                lit &= lit - np.uint64(1)
                pixels[found] = byte >> (size - 1)
                counts[found] = data[base + byte] + (256 * data[base + byte + 1] if size == 2 else 0)
                found += 1
        offsets[frame + 1] = found
    return found


def _as_counts(frames: NDArray[np.generic]) -> U8 | U16:
    """The same frames, contiguous, in one or two bytes a pixel."""
    if frames.dtype.kind not in "biu":
        raise InputError(f"frames must be bool or integer counts, not {frames.dtype}. Convert them with astype.")
    if frames.dtype not in _AS_THEY_ARE and frames.size and not 0 <= frames.min() <= frames.max() <= _MAX_COUNT:
        raise InputError(f"a pixel counts 0 to {_MAX_COUNT:,} photons a frame, not {frames.min()} to {frames.max()}.")
    return _bytes(frames) if frames.itemsize == 1 else np.ascontiguousarray(frames, np.uint16)


def _bytes(frames: NDArray[np.generic]) -> U8:
    return np.ascontiguousarray(frames).view(np.uint8)


def dense_events(frames: NDArray[np.generic]) -> tuple[U32, U32, U16 | None]:
    """The offsets, pixels and counts (None if all are one) of (frames, pixels) counts."""
    dense = _as_counts(frames)
    data, offsets = dense.reshape(-1).view(np.uint8), np.zeros(len(dense) + 1, np.uint32)
    room = dense.size // 256  # Enough in dim light, which then takes one pass and not two.
    while True:
        pixels, counts = np.empty(room + 64, np.uint32), np.empty(room + 64, np.uint16)
        if (events := _scan_dense(data, dense.shape[1], dense.itemsize, offsets, pixels, counts)) >= 0:
            counted = frames.dtype != _BOOL and counts[:events].max(initial=0) > 1
            return offsets, pixels[:events], counts[:events] if counted else None
        room = int(np.count_nonzero(dense))


class Scanner:
    """Turns a caller's frames into blocks, a cache-sized piece at a time and in arrays that it reuses."""

    def __init__(self, shape: Shape) -> None:
        self._shapes = (shape[:2], shape) if shape[2] == 1 else (shape,)
        self._pixel_count = shape[0] * shape[1] * shape[2]
        self._piece_frames = max(1, _SCAN_BYTES // self._pixel_count)
        self._offsets = np.zeros(self._piece_frames + 1, np.uint32)
        self._pixels = np.empty(self._piece_frames * self._pixel_count + 64, np.uint32)
        self._counts = np.empty(len(self._pixels), np.uint16)
        self._dark_frame = Block(0, 0, np.zeros(2, np.uint32), np.zeros(0, np.uint32))
        self._scan = bind(_scan_dense, np.zeros(0, np.uint8), 1, 1, self._offsets, self._pixels, self._counts)

    def blocks(self, frames: ArrayLike) -> Iterable[Block]:
        array = np.asarray(frames)
        if array.shape in self._shapes:
            return (self._block(array, 1),)
        if array.shape[1:] not in self._shapes:
            one = self._shapes[0]
            raise InputError(f"frames must have the shape {one} or (T, {str(one)[1:]}, not {array.shape}.")
        return self._pieces(array)

    def _pieces(self, frames: NDArray[np.generic]) -> Iterator[Block]:
        for start in range(0, len(frames), self._piece_frames):
            piece = frames[start : start + self._piece_frames]
            yield self._block(piece, len(piece))

    def _block(self, frames: NDArray[Any], count: int) -> Block:
        dense = frames.ravel()
        if dense.dtype not in _AS_THEY_ARE:
            dense = _as_counts(dense)
        size = dense.itemsize
        # The kernel is bound, so it takes any vector of single bytes.
        data = dense if size == 1 else dense.view(np.uint8)
        events = self._scan(data, self._pixel_count, size, self._offsets, self._pixels, self._counts)
        if not events and count == 1:
            return self._dark_frame
        counts = None if frames.dtype is _BOOL else self._counts[:events]
        return Block(0, 0, self._offsets[: count + 1], self._pixels[:events], counts)


@lean_kernel
def _scan_packed(words: U64, first: int, table: U32, flip: int, offsets: U32, pixels: U32) -> int:
    """List the set bits of the frames from `first` on. Gives the first frame for which `pixels` had no room."""
    found, width = np.int64(offsets[first]), words.shape[1]
    for frame in range(first, len(words)):
        row = words[frame]
        for start in range(0, width, 64):
            # One bit a word: the loop below then runs once a photon, with no branch that depends on where it is.
            occupied = nonzero_words(row, start, min(64, width - start))
            if found + 64 * count_ones(occupied) > len(pixels):
                return frame
            while occupied:
                index = start + lowest_one(occupied)
                occupied &= occupied - np.uint64(1)
                word = row[index]
                while word:
                    bit = (64 * index + lowest_one(word)) ^ flip
                    word &= word - np.uint64(1)
                    pixels[found] = bit
                    found += 1
        if len(table):
            for event in range(offsets[frame], found):
                pixels[event] = table[pixels[event]]
        offsets[frame + 1] = found
    return len(words)


def packed_events(packed: U8, table: U32 | None = None, *, msb_first: bool = False) -> tuple[U32, U32]:
    """The offsets and pixels of (frames, bytes) bits. Bit `b` of a frame is pixel `table[b]`, or `b` with no table."""
    frames, frame_bytes = packed.shape
    if table is not None and len(table) < 8 * frame_bytes:
        raise ValueError("the table needs an entry for every bit of a frame")
    words = _bytes(np.pad(packed, ((0, 0), (0, -frame_bytes % 8))) if frame_bytes % 8 else packed).view("<u8")
    offsets, pixels, done = np.zeros(frames + 1, np.uint32), np.empty(packed.size // 32 + 8192, np.uint32), 0
    lookup, flip = _NO_TABLE if table is None else table, 7 * msb_first
    while (done := _scan_packed(words, done, lookup, flip, offsets, pixels)) < frames:
        found, smaller = int(offsets[done]), pixels
        pixels = np.empty(max(2 * len(smaller), found * frames // max(done, 1) * 9 // 8), np.uint32)
        pixels[:found] = smaller[:found]
    return offsets, pixels[: offsets[-1]]


@lean_kernel
def _set_bits(offsets: U32, pixels: U32, packed: U8) -> None:
    for frame in range(len(packed)):
        for event in range(offsets[frame], offsets[frame + 1]):
            packed[frame, pixels[event] >> 3] |= 1 << (pixels[event] & 7)


def pack_frames(offsets: U32, pixels: U32, pixel_count: int) -> U8:
    """Checked binary frames as (frames, bytes) bits, the least significant first."""
    packed = np.zeros((len(offsets) - 1, -(-pixel_count // 8)), np.uint8)
    _set_bits(offsets, pixels, packed)
    return packed


def to_dense(block: Block, pixel_count: int) -> U16:
    """A checked block as (frames, pixels) counts."""
    frame = np.repeat(np.arange(block.frames), np.diff(block.offsets))
    dense = np.zeros(block.frames * pixel_count, np.uint32)
    np.add.at(dense, frame * pixel_count + block.pixels, 1 if block.counts is None else block.counts)
    if dense.max(initial=0) > _MAX_COUNT:
        raise InputError(f"a pixel counts over {_MAX_COUNT:,} photons in one frame. Use a shorter --frame-period.")
    return dense.astype(np.uint16).reshape(block.frames, pixel_count)


def slice_block(block: Block, start: int, stop: int) -> Block:
    """Frames `start` to `stop`. What comes before or after the block stays with the slice that touches that end."""
    first, end = block.offsets[start], block.offsets[stop]
    part = replace(
        block,
        first_frame=block.first_frame + start,
        offsets=block.offsets[start : stop + 1] - first,
        pixels=block.pixels[first:end],
        counts=None if block.counts is None else block.counts[first:end],
        last=block.last and stop == block.frames,
    )
    return replace(part, lost=0, skipped=0, pause_s=0.0, gate=None, due_ns=0) if start else part


@lean_kernel
def _is_sound(offsets: U32, pixels: U32, pixel_count: int) -> bool:
    falls, highest = 0, np.uint32(0)
    for frame in range(len(offsets) - 1):
        falls += offsets[frame] > offsets[frame + 1]
    for event in range(len(pixels)):
        highest = max(highest, pixels[event])
    return bool(falls == 0 and offsets[0] == 0 and offsets[-1] == len(pixels) and highest < pixel_count)


def _is_vector(array: NDArray[np.generic], dtype: np.dtype[np.generic]) -> bool:
    return array.dtype == dtype and array.ndim == 1 and array.flags.c_contiguous


def check_block(block: Block, sensor: Sensor) -> None:
    """Kernels check no bounds, so every block passes through here first."""
    offsets, pixels, counts, gate = block.offsets, block.pixels, block.counts, block.gate
    if not (_is_vector(offsets, _UINT32) and _is_vector(pixels, _UINT32)):
        fault = "offsets and pixels that are not contiguous uint32 vectors"
    elif not 0 < len(offsets) <= MAX_BLOCK_FRAMES + 1 or len(pixels) > MAX_BLOCK_EVENTS:
        fault = f"no offsets, over {MAX_BLOCK_FRAMES:,} frames or over {MAX_BLOCK_EVENTS:,} events"
    elif not _is_sound(offsets, pixels, sensor.pixels):
        fault = "offsets that do not rise from 0 to its number of events, or a pixel outside the sensor"
    elif counts is not None and not (_is_vector(counts, _UINT16) and len(counts) == len(pixels)):
        fault = "counts that are not one uint16 an event"
    elif gate is not None and (gate.dtype != _BOOL or gate.size != sensor.pixels):
        fault = "a gate that is not one bool a pixel"
    else:
        return
    raise SourceError(f"{sensor.name}: the block at frame {block.first_frame:,} has {fault}.")
