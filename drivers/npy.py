"""NumPy's .npy, holding plain counts. Only the header is parsed by NumPy, so nothing is ever unpickled."""

import math
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from photonpipe.errors import InputError
from photonpipe.inputs.damage import reading

from .format import Format, FrameReader, Match, starts_with
from .raw_frames import read_exactly
from .stacks import SLAB_BYTES, SlabReader, open_contiguous_stack, stack_sensor

_SAMPLE_BYTES = 1 << 20


class Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]
    offset: int


def read_header(path: Path) -> Header:
    with reading(path, "a .npy array"), path.open("rb") as file:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        parse = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        return Header(*parse(file), file.tell())


def is_npy(path: Path) -> bool:
    return starts_with(path, np.lib.format.MAGIC_PREFIX)


def may_be_packed(path: Path) -> bool:
    """Whether the array could be a photon cube as well as plain counts."""
    header = read_header(path)
    if header.dtype != np.uint8 or len(header.shape) not in (3, 4):
        return False
    sensor = stack_sensor(path, header.shape, header.dtype)
    if header.fortran_order:
        _check_whole(path, header)
        return not _cannot_be_packed_bits(fortran_frames(path, header, 0, _sample_frames(header)))
    present = (path.stat().st_size - header.offset) // sensor.pixels
    count = min(present, _sample_frames(header))
    starts = np.unique(np.linspace(0, present - count, 4).astype(np.int64)).tolist()
    parts = [
        np.fromfile(path, np.uint8, count * sensor.pixels, offset=header.offset + n * sensor.pixels) for n in starts
    ]
    return not count or not _cannot_be_packed_bits(np.concatenate(parts).reshape(-1, *header.shape[1:]))


def fortran_frames(path: Path, header: Header, start: int, stop: int) -> NDArray[Any]:
    """In Fortran order each pixel's whole history lies together, so a few frames take one read a pixel."""
    frames, size = header.shape[0], header.dtype.itemsize
    histories = np.empty((math.prod(header.shape[1:]), (stop - start) * size), np.uint8)
    with FileIO(path) as file:
        if stop - start == frames:
            read_exactly(file, header.offset, histories)
        else:
            for pixel, history in enumerate(histories):
                read_exactly(file, header.offset + (pixel * frames + start) * size, history)
    return histories.view(header.dtype).reshape(*header.shape[:0:-1], -1).T


def fortran_slab_frames(path: Path, header: Header) -> int:
    _check_whole(path, header)
    return max(1, SLAB_BYTES // (math.prod(header.shape[1:]) * header.dtype.itemsize))


def open_npy(path: Path) -> FrameReader:
    header = read_header(path)
    sensor = stack_sensor(path, header.shape, header.dtype)
    if not header.fortran_order:
        return open_contiguous_stack(path, sensor, header.dtype, header.offset)
    header = header._replace(shape=(sensor.frames or 0, *sensor.shape))
    return SlabReader(sensor, fortran_slab_frames(path, header), lambda a, b: fortran_frames(path, header, a, b))


def _sample_frames(header: Header) -> int:
    return min(header.shape[0], max(1, _SAMPLE_BYTES // math.prod(header.shape[1:])))


def _cannot_be_packed_bits(frames: NDArray[Any]) -> bool:
    """Whether the bytes leave their high bits dark, as counts do and eight neighbouring pixels cannot.

    Packed bits would light only the lowest k bits of n bytes with a chance of (k / 8)^n.
    """
    lit = np.bitwise_or.reduce(frames, axis=0).reshape(frames.shape[1], -1)
    chance = (int(lit.max()).bit_length() / 8) ** np.count_nonzero(lit)
    return bool(chance < 1e-6 and np.count_nonzero(lit.any(axis=0)) > 1)


def _check_whole(path: Path, header: Header) -> None:
    missing = header.offset + math.prod(header.shape) * header.dtype.itemsize - path.stat().st_size
    if missing > 0:
        raise InputError(f"{path}: it lacks {missing:,} bytes, which in Fortran order cut every frame. Copy it again.")


def _recognise(path: Path) -> Match:
    if not is_npy(path):
        return Match.NO
    try:
        return Match.POSSIBLE if may_be_packed(path) else Match.CERTAIN
    except InputError:
        return Match.CERTAIN  # Opening it will name the fault.


FORMAT = Format("NumPy array of counts", _recognise, open_npy, fallback=True)
