"""Shot noise at a cost that follows the photons.

Lay the pixels' rates end to end on a line. The points of a unit Poisson process on that line then give each pixel an
independent Poisson count, and each point costs one draw.
"""

from typing import NamedTuple

import numpy as np

from photonpipe.kernels import I64, U8, U32, kernel, lean_kernel

from .generator import PHOTON, draw, exponential

MAX_CHARGE = 63
"""Arrivals at one pixel in one subframe are counted up to here."""


class Line(NamedTuple):
    """A line with one stretch for each rate."""

    ends: I64
    """Where each stretch ends, and then the line's length."""
    guide: U32
    """A search for position `x` may start at stretch `guide[x >> shift]`."""
    shift: int


@kernel
def lay_out(rates: I64) -> tuple[I64, U32, int]:
    """The fields of the `Line` of these rates, with about one guide entry a stretch."""
    ends = np.zeros(len(rates) + 1, np.int64)
    length = 0
    for stretch in range(len(rates)):
        length += rates[stretch]
        ends[stretch] = length
    ends[-1] = length
    shift = 0
    while length >> shift > len(rates):
        shift += 1
    guide = np.zeros((length >> shift) + 2, np.uint32)
    for stretch in range(len(rates)):
        guide[(ends[stretch] + (1 << shift) - 1) >> shift] = stretch + 1
    for entry in range(1, len(guide)):
        guide[entry] = max(guide[entry], guide[entry - 1])
    return ends, guide, shift


@lean_kernel
def _stretch_at(line: Line, position: int) -> np.uint64:
    ends = line.ends
    stretch = np.uint64(line.guide[np.uint64(position >> line.shift)])
    # The first two steps are taken without a branch, which would often be mispredicted.
    stretch += np.uint64(ends[stretch] <= position) + np.uint64(ends[stretch + np.uint64(1)] <= position)
    while ends[stretch] <= position:
        stretch += np.uint64(1)
    return stretch


@lean_kernel
def is_empty(line: Line, key: int) -> bool:
    """Whether nothing arrives, which in dim light is usual and much cheaper to ask than `arrive`."""
    return bool(exponential(draw(key, 0)) >= line.ends[-1])


@lean_kernel
def arrive(line: Line, pixel_of: U32 | None, key: int, gaps: I64, charge: U8, struck: U32, count: int) -> int:
    """Add one subframe's arrivals to `charge`. Lists newly struck pixels after `struck[:count]`; returns the count."""
    length = line.ends[-1]
    position, drawn = exponential(draw(key, 0)), 1
    while position < length:
        # Gaps are drawn in batches, which vectorises, of about as many as the rest of the line will take.
        batch = min(len(gaps), (length - position) // PHOTON + 1)
        for index in range(batch):
            gaps[index] = exponential(draw(key, drawn + index))
        drawn += batch
        for index in range(batch):
            stretch = _stretch_at(line, position)
            pixel = np.uint32(stretch) if pixel_of is None else pixel_of[stretch]
            struck[np.uint64(count)] = pixel
            held = charge[pixel]
            count += held == 0
            charge[pixel] = held + (held < MAX_CHARGE)
            position += gaps[index]
            if position >= length:
                break
    return count
