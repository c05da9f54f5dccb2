"""The optimal search of one or two locations, by dynamic programming.

Each location's log likelihood ratio Z walks with a drift of +mu if it holds the target and -mu if not, and a variance
of 2 mu. The target is present half the time. The risk is E[time] + error_cost * P(error).
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.ndimage import correlate1d

from ..errors import InputError
from ..kernels import F64

COARSEST_NATS = 0.02
"""Walks that drift less than this a step are solved at this step, since the work grows as its inverse square."""
_OVERSHOOT = 0.5826
"""By how many standard deviations of a step a Gaussian walk overshoots a far threshold: -zeta(1/2) / sqrt(2 pi)."""
_FLOOR_NATS = 7.0
_TOLERANCE = 1e-6


def _axis(nats: float, reach: float) -> tuple[F64, F64]:
    """A grid of Z through 0, and the probabilities of a distractor's step over it."""
    deviation = math.sqrt(2 * nats)
    spacing = min(deviation / 3, 0.2)
    grid = np.arange(-math.ceil((reach + _FLOOR_NATS) / spacing), math.ceil(reach / spacing) + 1) * spacing
    half = math.ceil((nats + 5 * deviation) / spacing)
    step = np.exp(-0.5 * ((np.arange(-half, half + 1) * spacing + nats) / deviation) ** 2)
    return np.asarray(grid, np.float64), step / step.sum()


def _solve(drifts: Sequence[float], error_cost: float, step: float) -> tuple[list[F64], F64, F64]:
    """The grids, and over them the risk of stopping now and of waiting one step.

    Risks are carried times 1 + the odds of "present". The expectation over what comes next is then one over
    distractors alone, which is a convolution along each axis.
    """
    reach = math.log1p(len(drifts) * max(drifts) * error_cost) + 1
    grids, steps = zip(*(_axis(drift * step, reach) for drift in drifts), strict=True)
    odds = np.mean(np.exp(np.meshgrid(*grids, indexing="ij")), axis=0)
    risk = stopping = error_cost * np.minimum(odds, 1)
    while True:
        waiting = risk
        for axis, probabilities in enumerate(steps):
            waiting = correlate1d(waiting, probabilities, axis, mode="nearest")
        waiting += step * (1 + odds)
        risk, before = np.minimum(stopping, waiting), risk
        if ((before - risk) / (1 + odds)).max() < _TOLERANCE * step:
            return list(grids), stopping / (1 + odds), waiting / (1 + odds)


def optimal_risk(drifts: Sequence[float], error_cost: float, step: float = 1.0) -> float:
    """The least risk that any rule has, when it looks once a `step`. There is one drift a location."""
    if len(drifts) not in (1, 2) or not all(0 < value < math.inf for value in (*drifts, error_cost, step)):
        raise InputError("the dynamic programme takes one or two drifts, a cost and a step, all above zero.")
    grids, stopping, waiting = _solve(drifts, error_cost, step)
    start = tuple(np.abs(grid).argmin() for grid in grids)
    return float(min(stopping[start], waiting[start]))


@lru_cache(maxsize=256)
def optimal_threshold(drift: float, error_cost: float, step: float = 1.0) -> float:
    """The |Z| from which a test of one location does best to stop."""
    coarse = float(np.clip(step, COARSEST_NATS / drift, 100 / drift))
    (grid,), stopping, waiting = _solve([drift], error_cost, coarse)
    grid, gain = grid[grid >= 0], (stopping - waiting)[grid >= 0]
    if gain[0] <= 0:
        return 0.0
    outside = int(np.argmax(gain <= 0))
    threshold = float(np.interp(0, gain[[outside, outside - 1]], grid[[outside, outside - 1]]))
    return threshold + _OVERSHOOT * max(0, math.sqrt(2 * drift * coarse) - math.sqrt(2 * drift * step))
