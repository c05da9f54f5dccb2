"""What the user asks of a test with exact likelihoods: an error rate, a cost of time or a fixed exposure."""

import math
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

from ..errors import InputError

DEFAULT_ERROR = 0.01
DEFAULT_MAX_FRAMES = 1_000_000


@dataclass(frozen=True)
class Goal:
    """Exactly one of the first three is set."""

    error: float | None
    time_cost: float | None
    """What a frame costs, where a mistake costs 1."""
    exposure_frames: int | None
    max_frames: int

    def log_odds(self, nats_per_frame: float) -> float:
        """The threshold. An answer whose odds pass (1 - error) / error is wrong less often than `error`."""
        if self.error is not None:
            return math.log((1 - self.error) / self.error)
        if self.time_cost is None:
            return math.inf

        from .optimal import optimal_threshold  # scipy is slow to import.

        return optimal_threshold(nats_per_frame, 1 / self.time_cost)

    def describe(self) -> dict[str, Any]:
        return asdict(self)


def check_range(name: str, value: float | None, low: float, high: float) -> None:
    if value is not None and not (isinstance(value, Real) and low <= value <= high):
        raise InputError(f"the {name} must be a number from {low:g} to {high:g}, not {value!r}.")


def make_goal(error: float | None, time_cost: float | None, exposure: float | None, max_frames: int) -> Goal:
    given = sum(value is not None for value in (error, time_cost, exposure))
    if given > 1:
        raise InputError("give only one of an error rate, a cost of time and a fixed exposure.")
    check_range("error rate", error, 1e-15, 0.5)
    check_range("cost of a frame", time_cost, 1e-12, 1)
    check_range("exposure in frames", exposure, 1, 1e12)
    check_range("limit in frames", max_frames, 1, 1e12)
    if exposure is not None:
        return Goal(None, None, math.ceil(exposure), math.ceil(exposure))
    if time_cost is not None:
        return Goal(None, float(time_cost), None, int(max_frames))
    return Goal(float(error or DEFAULT_ERROR), None, None, int(max_frames))
