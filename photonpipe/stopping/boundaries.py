"""The rules that stop a search, as one family, and their fit to Gaussian random walks.

With Z a location's log likelihood ratio, a rule compares S = logsumexp(a * c * (Z - log M)) / a with a threshold:
once to say "present", and once to say "absent". SPRT has a = 1, Hardmax has a = infinity, SPRT-opt fits the
thresholds and a-SPRT fits the two a. The factors c make up for locations that gather evidence at unequal speeds.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..kernels import F64, kernel, lean_kernel

RULES = ("sprt", "sprt-opt", "hardmax", "a-sprt")
HARD = 1e9
"""An `a` at which the log-sum-exp is the maximum, to eight places."""

_SHARPNESSES = (0.5, 0.75, 1.0, 1.25, 1.5, 2.0, 3.0, 4.5, 8.0, HARD)
_THRESHOLD_FACTORS = np.linspace(0.1, 1.5, 29)
_LEAST_THRESHOLD = 0.05
_SOLVED_DRIFTS = 8
_MAX_STEPS = 5000
_FIT_DRAWS = 3e7


def boundary(sharpness: float, thresholds: F64, shift: float = 0.0) -> F64:
    """(2, M) slopes and offsets. S is at its threshold where sum(exp(slope * Z + offset)) is 1.

    `thresholds` has each location's own, negative for "absent". `shift` is added to every Z.
    """
    reference = thresholds[np.abs(thresholds).argmax()]
    slopes = sharpness * reference / thresholds
    return np.array([slopes, slopes * (shift - math.log(len(thresholds))) - sharpness * reference])


@lean_kernel
def is_above(surface: F64, log_ratios: F64) -> bool:
    """Whether sum(exp(slope * Z + offset)) > 1, for a `boundary`.

    A float's bits are linear in its logarithm to within 6.2%, and never low. That vectorises, and mostly settles it.
    """
    rough = np.float32(0)
    for index in range(len(log_ratios)):
        power = np.float32(surface[0, index] * log_ratios[index] + surface[1, index])
        power = min(max(power, np.float32(-60)), np.float32(10))
        rough += np.int32(power * np.float32(2**23 / math.log(2)) + np.float32(127 << 23)).view(np.float32)
    if not 0.999 < rough < 1.063:
        return bool(rough > 1)
    total = 0.0
    for index in range(len(log_ratios)):
        total += math.exp(surface[0, index] * log_ratios[index] + surface[1, index])
    return total > 1


class Passages(NamedTuple):
    """(trials, boundaries) arrays: the step at which each boundary was first passed, and P(present) just then."""

    steps: F64
    presence: F64


@kernel
def _walk(nats: F64, surfaces: F64, uppers: int, horizon: int, random: np.random.Generator, out: Passages) -> None:
    locations = len(nats)
    deviations = np.sqrt(2 * nats)
    for trial in range(len(out.steps)):
        log_ratios, drifts = np.zeros(locations), -nats
        if trial % 2:
            drifts[trial // 2 % locations] *= -1
        open_uppers, open_lowers, step = uppers, len(surfaces) - uppers, 0
        while open_uppers and open_lowers:
            step += 1
            for index in range(locations):
                log_ratios[index] += drifts[index] + deviations[index] * random.standard_normal()
            presence = -1.0
            for index in range(len(surfaces)):
                is_upper = index < uppers
                if out.steps[trial, index] > step and (
                    step == horizon or is_above(surfaces[index], log_ratios) == is_upper
                ):
                    if presence < 0:
                        presence = 1 - 1 / (1 + np.exp(log_ratios).mean())
                    out.steps[trial, index], out.presence[trial, index] = step, presence
                    open_uppers, open_lowers = open_uppers - is_upper, open_lowers - (not is_upper)


def simulate(
    drifts: F64, error_cost: float, step: float, uppers: list[F64], lowers: list[F64], *, trials: int, seed: int
) -> tuple[F64, F64]:
    """The (trials, uppers, lowers) times and chances of error of every pair of boundaries, on the same walks.

    The chance of error is the posterior's, which has the mean of the errors themselves and far less noise.
    """
    shape = trials, len(uppers) + len(lowers)
    out = Passages(np.full(shape, np.inf), np.zeros(shape))
    horizon = math.ceil(min(10 * error_cost / step, _MAX_STEPS))
    _walk(drifts * step, np.array(uppers + lowers), len(uppers), horizon, np.random.default_rng(seed), out)
    up, down = np.s_[:, : len(uppers), None], np.s_[:, None, len(uppers) :]
    errors = np.where(out.steps[up] <= out.steps[down], 1 - out.presence[up], out.presence[down])
    return np.minimum(out.steps[up], out.steps[down]) * step, errors


class Setting(NamedTuple):
    """One side of a rule."""

    sharpness: float
    thresholds: F64
    """Each location's, above zero."""


def single_thresholds(drifts: F64, error_cost: float, step: float) -> F64:
    """The optimal threshold of each location, if it were the only one."""
    from .optimal import optimal_threshold  # scipy is slow to import.

    solved = np.unique(drifts)
    if len(solved) > _SOLVED_DRIFTS:
        solved = np.geomspace(solved[0], solved[-1], _SOLVED_DRIFTS)
    thresholds = [optimal_threshold(float(drift), error_cost, step) for drift in solved]
    return np.maximum(np.interp(np.log(drifts), np.log(solved), thresholds), _LEAST_THRESHOLD)


def fit_rule(rule: str, drifts: F64, error_cost: float, step: float = 1.0) -> tuple[Setting, Setting]:
    """The settings for "present" and for "absent" that make E[time] + error_cost * P(error) least."""
    return _fit_rule(rule, drifts.tobytes(), error_cost, step)


@lru_cache(maxsize=8)  # A search asks again for each sensor that it is attached to.
def _fit_rule(rule: str, drift_bytes: bytes, error_cost: float, step: float) -> tuple[Setting, Setting]:
    from .optimal import COARSEST_NATS

    drifts = np.frombuffer(drift_bytes)
    own = single_thresholds(drifts, error_cost, step)
    common = np.full(len(drifts), own.mean())
    choices = {
        "sprt": [Setting(1.0, common)],
        "sprt-opt": [Setting(1.0, common * factor) for factor in _THRESHOLD_FACTORS],
        "hardmax": [Setting(HARD, own)],
        "a-sprt": [Setting(sharpness, own) for sharpness in _SHARPNESSES],
    }[rule]
    if len(choices) == 1:
        return choices[0], choices[0]
    step = max(step, COARSEST_NATS / drifts.max())
    steps = min((own.max() + math.log(len(drifts))) / (drifts.min() * step), _MAX_STEPS)
    trials = int(np.clip(_FIT_DRAWS / (steps * len(drifts)), 100, 8000))
    uppers, lowers = ([boundary(a, sign * thresholds) for a, thresholds in choices] for sign in (1, -1))
    times, errors = simulate(drifts, error_cost, step, uppers, lowers, trials=trials, seed=0)
    upper, lower = divmod(int((times.mean(axis=0) + error_cost * errors.mean(axis=0)).argmin()), len(choices))
    return choices[upper], choices[lower]
