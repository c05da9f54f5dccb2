"""From the log scores of the classes to an answer, and to the log odds that a threshold is held against."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..kernels import F64, lean_kernel


class Rule(NamedTuple):
    log_priors: F64
    costs: F64
    """[truth, answer], scaled so that a mistake costs 1 on average. Empty when all mistakes cost the same."""


def _numbers(values: ArrayLike, name: str, shape: tuple[int, ...]) -> F64:
    try:
        array = np.array(values, np.float64, order="C")
    except (TypeError, ValueError):
        raise InputError(f"the {name} must be an array of numbers with the shape {shape}.") from None
    if array.shape != shape:
        raise InputError(f"{shape[0]} classes need {name} of the shape {shape}, not {array.shape}.")
    if not np.isfinite(array).all():
        raise InputError(f"the {name} must all be finite numbers.")
    return array


def make_rule(
    classes: int, priors: ArrayLike | None = None, costs: ArrayLike | None = None, *, has_nothing: bool = False
) -> Rule:
    """Priors count in proportion, so they need not sum to one. `costs[truth, answer]` may be in any unit.

    With `has_nothing`, one more class follows, for "nothing there". It gets the mean prior and the mean cost.
    """
    shares = np.ones(classes) if priors is None else _numbers(priors, "priors", (classes,))
    if shares.min() < 0 or shares.max() == 0:
        raise InputError("the priors must not be negative, nor all zero.")
    shares = np.pad(shares / shares.max(), (0, int(has_nothing)), "mean")
    with np.errstate(divide="ignore"):
        log_priors = np.log(shares / shares.sum())
    if costs is None:
        return Rule(log_priors, np.zeros((0, 0)))
    regrets = _numbers(costs, "costs", (classes, classes))
    regrets = regrets - regrets.diagonal()[:, None]
    if regrets.min() < 0 or not 0 < regrets.sum() < math.inf:
        raise InputError(
            "in costs[truth, answer], no mistake may cost less than the right answer, and one must cost more."
        )
    regrets = np.pad(regrets / regrets.sum() * classes * (classes - 1), (0, int(has_nothing)), constant_values=1.0)
    np.fill_diagonal(regrets, 0)
    return Rule(log_priors, regrets)


@lean_kernel
def leaders(rule: Rule, log_scores: F64) -> tuple[int, float, float]:
    """The most probable class, its log score with the prior added, and the next highest such score."""
    best, top, second = 0, -math.inf, -math.inf
    for index in range(len(log_scores)):
        score = log_scores[index] + rule.log_priors[index]
        second = max(second, min(score, top))
        best = index if score > top else best
        top = max(top, score)
    return best, top, second


@lean_kernel
def weigh(rule: Rule, log_scores: F64) -> tuple[int, float]:
    """The answer with the least expected cost R, and log((1 - R) / R). With equal costs, R is its chance of error."""
    best, top, second = leaders(rule, log_scores)
    if not top > -math.inf:
        return best, -math.inf
    if second == -math.inf:
        return best, math.inf
    rivals = 0.0
    for index in range(len(log_scores)):
        if index != best:
            rivals += math.exp(log_scores[index] + rule.log_priors[index] - second)
    log_odds = top - second - math.log(rivals)
    if len(rule.costs) == 0:
        return best, log_odds
    least = math.inf
    for answer in range(len(log_scores)):
        risk = 0.0
        for truth in range(len(log_scores)):
            risk += rule.costs[truth, answer] * math.exp(log_scores[truth] + rule.log_priors[truth] - top)
        if risk < least:
            best, least = answer, risk
    least /= 1 + math.exp(-log_odds)
    return best, math.log((1 - least) / least) if least < 1 else -math.inf


@lean_kernel
def posterior(rule: Rule, log_scores: F64, answer: int) -> float:
    """The probability that `answer` is the truth."""
    own, total = log_scores[answer] + rule.log_priors[answer], 0.0
    for index in range(len(log_scores)):
        total += math.exp(log_scores[index] + rule.log_priors[index] - own)
    return 1 / total if total >= 1 else 0.0


@lean_kernel
def threshold_at(log_knots: F64, log_odds: F64, exposure: float) -> float:
    """Linear in log exposure between the knots, and level beyond them."""
    position = math.log(exposure) if exposure > 0 else -math.inf
    if position <= log_knots[0]:
        return float(log_odds[0])
    for right in range(1, len(log_knots)):
        if position < log_knots[right]:
            share = (position - log_knots[right - 1]) / (log_knots[right] - log_knots[right - 1])
            return float(log_odds[right - 1] + share * (log_odds[right] - log_odds[right - 1]))
    return float(log_odds[-1])
