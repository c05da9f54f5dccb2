"""The sequential test of a model: when to look, when to confirm, and when to stop. It sees only log scores."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..kernels import F64, lean_kernel
from ..model.metadata import Confirmation, Metadata, Thresholds
from .rule import Rule, leaders, threshold_at, weigh

GO_ON, CONFIRM, STOP = range(3)

_PROGRESS = np.dtype([("next_look", "f8"), ("confirmed_at", "f8"), ("lead", "f8"), ("fast_log_odds", "f8")])


class SequentialTest(NamedTuple):
    """Exposures are on the model's clock. See `Confirmation` for the fields named after its own."""

    rule: Rule
    log_knots: F64
    log_odds: F64
    looks: F64
    """Empty for a look whenever the clock has moved."""
    least_exposure: float
    """A trial that ends below this has seen too little for any answer."""
    first_look: float
    exposure_limit: float
    frame_limit: int
    confirms: bool
    margin: float
    min_wait: float
    growth: float
    max_wait: float
    progress: NDArray[Any]
    """One record: what the test remembers of this trial."""


def make_test(metadata: Metadata, rule: Rule, stopping: Thresholds | int) -> SequentialTest:
    """A test that stops by thresholds, or after a fixed number of frames."""
    looks = np.array(metadata.looks or (), np.float64)
    if isinstance(stopping, Thresholds):
        log_odds = np.array(stopping.log_odds, np.float64)
        first_look = float(max([metadata.knots[0], *looks[:1]]))
        span = first_look, first_look, float(metadata.knots[-1]), metadata.frame_limit
    else:
        log_odds = np.full(len(metadata.knots), np.finfo(np.float64).max)
        span = math.ulp(0), math.inf, math.inf, stopping
    when = metadata.confirmation or Confirmation(margin=0, min_wait=1, growth=1, max_wait=1)
    waits = float(when.margin), float(when.min_wait), float(when.growth), float(when.max_wait)
    confirms = metadata.confirmation is not None
    return SequentialTest(
        rule, np.log(metadata.knots), log_odds, looks, *span, confirms, *waits, np.zeros(1, _PROGRESS)
    )


@lean_kernel
def restart(test: SequentialTest) -> None:
    progress = test.progress[0]
    progress["next_look"], progress["confirmed_at"], progress["lead"] = test.first_look, 0.0, 0.0


@lean_kernel
def is_over(test: SequentialTest, exposure: float, frames: int) -> bool:
    return exposure >= test.exposure_limit or frames >= test.frame_limit


@lean_kernel
def take_look(test: SequentialTest, exposure: float) -> bool:
    """Whether a look is due. If so, the next one is scheduled."""
    progress = test.progress[0]
    if exposure < progress["next_look"]:
        return False
    following = math.inf if len(test.looks) else exposure * (1 + 1e-14)
    for index in range(len(test.looks)):
        if test.looks[index] > exposure:
            following = test.looks[index]
            break
    progress["next_look"] = following
    return True


@lean_kernel
def after_fast(test: SequentialTest, log_scores: F64, exposure: float, over: bool) -> int:
    progress = test.progress[0]
    if over:
        return CONFIRM if test.confirms else STOP
    overdue = test.confirms and exposure >= progress["confirmed_at"] * test.growth + test.max_wait
    if test.confirms and not overdue and exposure < progress["confirmed_at"] + test.min_wait:
        return GO_ON
    needed = threshold_at(test.log_knots, test.log_odds, exposure) - test.margin - progress["lead"]
    _, top, second = leaders(test.rule, log_scores)
    # With equal costs the log odds are at most the gap between the leaders, which takes no exponential to find.
    if not overdue and len(test.rule.costs) == 0 and top - second < needed:
        return GO_ON
    progress["fast_log_odds"] = weigh(test.rule, log_scores)[1]
    if overdue or progress["fast_log_odds"] >= needed:
        return CONFIRM if test.confirms else STOP
    return GO_ON


@lean_kernel
def after_confirm(test: SequentialTest, log_scores: F64, exposure: float, over: bool) -> int:
    log_odds = weigh(test.rule, log_scores)[1]
    if over or log_odds >= threshold_at(test.log_knots, test.log_odds, exposure):
        return STOP
    progress = test.progress[0]
    lead = log_odds - progress["fast_log_odds"]
    progress["confirmed_at"], progress["lead"] = exposure, lead if math.isfinite(lead) else 0.0
    return GO_ON
