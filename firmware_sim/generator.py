"""The counter-based generator. All its arithmetic is on integers, so every machine draws the same numbers."""

import math

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros

from photonpipe.kernels import I64, kernel, lean_kernel

PHOTON = 1 << 36
"""One expected photon, in the fixed point that rates are held in."""
CERTAIN = 1 << 30
"""A probability of one, in the fixed point that chances are held in."""

# No entry is near enough to a tie for one machine's logarithm to round it differently from another's.
_MINUS_LOG = np.array([round(PHOTON * math.log(2048 / (1024 + step))) for step in range(1025)], np.int64)
_LN_2 = int(_MINUS_LOG[0])
# Each entry shares a word with its drop to the next, since a look-up costs more than the shifts that part them.
_LOW_BITS = (1 << 26) - 1
_SEGMENTS = _MINUS_LOG[:-1] << 26 | -np.diff(_MINUS_LOG)


@lean_kernel
def draw(key: int, counter: int) -> int:
    """The top 63 bits of output number `counter` of SplitMix64 seeded with `key`. A draw can key further draws."""
    z = np.uint64(key) + np.uint64(counter + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(1)))


@kernel
def draws(key: int, count: int) -> I64:
    """The first `count` draws of a key."""
    drawn = np.empty(count, np.int64)
    for counter in range(count):
        drawn[counter] = draw(key, counter)
    return drawn


@lean_kernel
def exponential(bits: int) -> int:
    """PHOTON * -ln(bits / 2**63): the exponent gives whole multiples of ln 2, and the mantissa is interpolated."""
    halvings = leading_zeros(bits | 1) - 1
    mantissa = (bits | 1) << halvings
    segment, fraction = _SEGMENTS[mantissa >> 52 & 1023], mantissa >> 26 & _LOW_BITS
    return int(halvings * _LN_2 + (segment >> 26) - ((segment & _LOW_BITS) * fraction >> 26))
