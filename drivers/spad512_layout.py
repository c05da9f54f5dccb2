"""How a SPAD512 or a SPAD Alpha lays out a frame, on its socket and in its files alike."""

from functools import lru_cache

import numpy as np

from photonpipe.kernels import U8, U32
from photonpipe.sources.events import dense_events, packed_events

from .format import Events


def frame_bytes(height: int, width: int, bits: int) -> int:
    return height * width // 8 if bits == 1 else height * width * (1 if bits <= 8 else 2)


@lru_cache(maxsize=4)
def rotation_table(height: int, width: int) -> U32:
    """The pixel of each bit of a binary frame: row r, column c is bit `c * height + (height - 1 - r)`."""
    return np.arange(height * width, dtype=np.uint32).reshape(height, width)[::-1].T.ravel()


def decode_frames(data: U8, height: int, width: int, bits: int) -> Events:
    """The events of (frames, `frame_bytes`) bytes. Only binary frames are rotated."""
    if bits == 1:
        return *packed_events(data, rotation_table(height, width), msb_first=True), None
    return dense_events(data if bits <= 8 else data.view("<u2"))
