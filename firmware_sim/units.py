"""Exposure in seconds, photons per pixel (PPP), lux and bits of signal, after section A.2 of Bo Chen's thesis."""

import math

PHOTONS_PER_LUX_SECOND = 1024
"""What a white pixel collects behind the lens of an ordinary camera. It is a rule of thumb, not a measurement."""


def ppp_from_lux(lux: float, exposure_s: float) -> float:
    return PHOTONS_PER_LUX_SECOND * lux * exposure_s


def lux_from_ppp(ppp: float, exposure_s: float) -> float:
    return ppp / (PHOTONS_PER_LUX_SECOND * exposure_s)


def seconds_from_ppp(ppp: float, lux: float) -> float:
    return ppp / (PHOTONS_PER_LUX_SECOND * lux)


def bits_from_ppp(ppp: float) -> float:
    """log2 of a white pixel's signal-to-noise ratio, which under shot noise is the square root of its count."""
    return math.log2(ppp) / 2


def ppp_from_bits(bits: float) -> float:
    return math.pow(4, bits)
