"""Evidence that a scene has appeared at some unknown frame, and the posterior of that frame."""

import math

import numpy as np

from ..kernels import F64, kernel, lean_kernel
from .likelihood import log_mixture

CREDIBLE = 0.95
_HOPELESS_NATS = 40.0


@lean_kernel
def log_add(left: float, right: float) -> float:
    """log(exp(left) + exp(right))"""
    top, gap = max(left, right), -abs(left - right)
    return top + math.log1p(math.exp(gap)) if gap > -_HOPELESS_NATS else top


@lean_kernel
def step_onset(log_odds: F64, log_ratios: F64, hazard: float) -> None:
    """One frame of the log odds that each template has appeared, which it does with probability `hazard` a frame.

    odds <- (odds + hazard) / (1 - hazard) * ratio.  The odds begin at zero.
    """
    log_hazard, log_calm = math.log(hazard), math.log1p(-hazard)
    for index in range(len(log_odds)):
        log_odds[index] = log_add(log_odds[index], log_hazard) - log_calm + log_ratios[index]


def alarm_setting(false_alarms_per_frame: float) -> tuple[float, float]:
    """A hazard, and the log odds that the background alone takes 1 / false_alarms_per_frame frames or more to reach.

    On the background (1 + odds) * (1 - hazard)**t is a martingale, so by Jensen's inequality the mean wait is at least
    log(1 + odds) / -log(1 - hazard). A hazard well below the rate keeps that bound tight.
    """
    share = 0.1
    return -math.expm1(-share * false_alarms_per_frame), math.log(math.expm1(share))


@kernel
def onset_posterior(log_ratios: F64, log_weights: F64, end: int) -> F64:
    """P(onset at t) is proportional to sum(weight * exp(sum(log_ratios[t:end]))), over the templates.

    `log_ratios` is a (frames, templates) ring to which `end` frames were written. The result covers those it holds.
    """
    frames = min(end, len(log_ratios))
    posterior, tails, top = np.zeros(frames), np.zeros(len(log_weights)), -math.inf
    first = frames
    while first > 0 and (first == frames or posterior[first] > top - _HOPELESS_NATS):
        first -= 1
        tails += log_ratios[(end - frames + first) % len(log_ratios)]
        posterior[first] = log_mixture(tails, log_weights)
        top = max(top, posterior[first])
    for frame in range(first, frames):
        posterior[frame] = math.exp(posterior[frame] - top)
    posterior /= posterior.sum()
    return posterior


def credible_onset(posterior: F64) -> tuple[int, int, int]:
    """The likeliest index, and the ends of an interval round it that leaves out at most 2.5% on each side."""
    best, tail = int(posterior.argmax()), (1 - CREDIBLE) / 2
    earliest, latest = np.cumsum(posterior).searchsorted([tail, 1 - tail])
    return best, min(int(earliest), best), max(int(latest), best)
