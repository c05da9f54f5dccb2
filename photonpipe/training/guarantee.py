"""The arithmetic of the error guarantee: exact binomial bounds at 95% confidence."""

import math

from scipy.special import betaincinv

CONFIDENCE = 0.95
_MOST_TRIALS = 10_000_000


def error_bound(errors: float, trials: int) -> float:
    """The least E with P(Bin(trials, E) <= errors) <= 0.05 (Clopper and Pearson)."""
    return 1.0 if errors >= trials else float(betaincinv(errors + 1, trials - errors, CONFIDENCE))


def least_plausible(errors: int, trials: int) -> float:
    """The error rate that so many errors are just significantly above, at the 1% level."""
    return float(betaincinv(errors, trials - errors + 1, 0.01)) if errors else 0.0


def trials_needed(target: float, error: float = 0.0) -> int | None:
    """About how many trials certify `target` for a test that errs at the rate `error`. None if no number would."""
    trials = math.ceil(math.log1p(-CONFIDENCE) / math.log1p(-target))
    while trials < _MOST_TRIALS and error_bound(error * trials, trials) > target:
        trials = math.ceil(trials * 1.05)
    return trials if trials < _MOST_TRIALS else None
