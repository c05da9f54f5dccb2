"""A photon cube: a uint8 .npy whose bytes each hold eight pixels, the most significant bit first."""

import math
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from photonpipe.errors import InputError
from photonpipe.kernels import U8, U32
from photonpipe.sources.block import Shape
from photonpipe.sources.events import packed_events

from .format import Events, Format, FrameReader, Match
from .npy import fortran_frames, fortran_slab_frames, is_npy, may_be_packed, read_header
from .raw_frames import open_contiguous
from .stacks import SlabReader, stack_sensor

_PADDING = np.iinfo(np.uint32).max


def open_cube(path: Path, shape: Shape | None = None, axis: int = 1) -> FrameReader:
    """`shape` is a frame's once unpacked, and `axis` the one of it that was packed. By default nothing is padding."""
    header = read_header(path)
    if header.dtype != np.uint8 or len(header.shape) < 3:
        raise InputError(
            f"{path}: a photon cube is uint8 (T, H, W/8), not {header.dtype} {header.shape}. Check --format."
        )
    stored = stack_sensor(path, header.shape, header.dtype)
    height, width, channels = shape or (stored.height, 8 * stored.width, stored.channels)
    sensor = replace(stored, height=height, width=width, channels=channels, binary=True)
    if packed_shape(sensor.shape, axis) != stored.shape:
        raise InputError(f"{path}: its shape {header.shape} is not that of packed {sensor.shape} frames. Check both.")
    is_padded = sensor.shape[axis] % 8 != 0
    in_order = not is_padded and math.prod(sensor.shape[axis + 1 :]) == 1
    table = None if in_order else _bit_table(sensor.shape, axis)

    def decode(data: U8) -> Events:
        offsets, pixels = packed_events(data.reshape(len(data), -1), table, msb_first=True)
        if is_padded and len(padding := np.flatnonzero(pixels == _PADDING)):
            offsets, pixels = (offsets - padding.searchsorted(offsets)).astype(np.uint32), np.delete(pixels, padding)
        return offsets, pixels, None

    if header.fortran_order:
        slab_frames = fortran_slab_frames(path, header)
        return SlabReader(sensor, slab_frames, lambda a, b: fortran_frames(path, header, a, b), decode=decode)
    return open_contiguous(path, sensor, header.offset, stored.pixels, decode)


def packed_shape(shape: Shape, axis: int) -> tuple[int, ...]:
    return tuple(-(-length // 8) if index == axis else length for index, length in enumerate(shape))


def _bit_table(shape: Shape, axis: int) -> U32:
    """The pixel of each bit of a frame."""
    pixels = np.arange(math.prod(shape), dtype=np.uint32).reshape(shape)
    padded = np.pad(pixels, [(0, -shape[axis] % 8 * (index == axis)) for index in range(3)], constant_values=_PADDING)
    return np.moveaxis(padded.reshape(*shape[:axis], -1, 8, *shape[axis + 1 :]), axis + 1, -1).ravel()


def _recognise(path: Path) -> Match:
    return Match.POSSIBLE if is_npy(path) and may_be_packed(path) else Match.NO


def _open(path: Path, *, width: int | None = None) -> FrameReader:
    """`width` drops the bits that pad each row to whole bytes."""
    if width is None:
        return open_cube(path)
    header = read_header(path)
    stored = stack_sensor(path, header.shape, header.dtype)
    return open_cube(path, (stored.height, width, stored.channels))


FORMAT = Format("photoncube array of packed bits", _recognise, _open)
