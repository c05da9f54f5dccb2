"""A jot reads one when its charge plus Gaussian read noise passes a threshold.

The figures here use decimal arithmetic, because the C library's `erf` and `log` differ from machine to machine.
"""

from decimal import Context, Decimal, localcontext

import numpy as np

from photonpipe.kernels import I64

from .arrivals import MAX_CHARGE
from .generator import CERTAIN, PHOTON

_ROOT_TWO_PI = Decimal("2.506628274631000502415765284811045253007")


def jot_tables(read_noise: float, threshold: float) -> tuple[int, I64]:
    """The rate of false ones in any pixel, and the chance that each charge passes by itself.

    The two combine as 1 - exp(-rate) * (1 - chance[n]) = Phi((n - threshold) / read_noise).
    """
    with localcontext(Context(prec=40)):
        below = [_stays_below(Decimal(threshold) - charge, Decimal(read_noise)) for charge in range(MAX_CHARGE + 1)]
        chances = [round(CERTAIN * (1 - chance / below[0])) for chance in below]
        return round(-PHOTON * below[0].ln()), np.array(chances, np.int64)


def _stays_below(margin: Decimal, noise: Decimal) -> Decimal:
    """Phi(x) = 1/2 + phi(x) * (x + x^3/3 + x^5/15 + ...), for x = margin / noise."""
    if abs(margin) >= 8 * noise:
        return Decimal(margin > 0)
    x = term = series = margin / noise
    for odd in range(3, 400, 2):
        term *= x * x / odd
        series += term
    return Decimal("0.5") + series * (-x * x / 2).exp() / _ROOT_TWO_PI
