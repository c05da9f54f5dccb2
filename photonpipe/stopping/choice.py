"""Choosing among a model's thresholds, by an error rate or by a cost of time."""

import itertools
import math

from ..errors import InputError, ModelError
from ..model.metadata import Metadata, Thresholds


def _certified(metadata: Metadata) -> list[tuple[Thresholds, float]]:
    """Each member with its certified error. Testing in a fixed order ends at the first failure, so bounds only rise."""
    bounds = itertools.accumulate((member.error_bound for member in metadata.family), max)
    return list(zip(metadata.family, bounds, strict=True))


def for_error(metadata: Metadata, name: str, error: float) -> Thresholds:
    """The laxest thresholds whose error is at most `error`, with 95% confidence."""
    if not 0 < error < 1:
        raise InputError(f"the error rate must lie between 0 and 1, not {error}. One percent is 0.01.")
    passed = [member for member, bound in _certified(metadata) if bound <= error]
    if not passed:
        least = math.ceil(metadata.family[0].error_bound * 1e4) / 1e4
        raise ModelError(f"{name}: it cannot certify an error rate of {error:g}. The least that it can is {least:g}.")
    return passed[-1]


def for_time_cost(metadata: Metadata, time_cost: float) -> tuple[Thresholds, float]:
    """The thresholds with the least `P(error) + time_cost * E[exposure]`, and their certified error."""
    if not 0 <= time_cost < math.inf:
        raise InputError(f"the cost of time must be 0 or more, not {time_cost}.")
    return min(_certified(metadata), key=lambda pair: pair[0].error + time_cost * pair[0].mean_exposure)
