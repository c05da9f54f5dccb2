"""Thresholds that fall with exposure, fitted for the least `P(error) + time_cost * E[exposure]`."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize

from ..kernels import F64, I64, Bools, kernel

SOFTNESSES = (1.0, 0.5, 0.25)
"""In nats. A trial stops with the chance sigmoid((log odds - threshold) / softness), so the cost has a gradient."""
SMOOTHNESS = 3e-3
KNOTS = 12
LOG_ODDS_RANGE = (-12.0, 60.0)


@dataclass(frozen=True)
class Traces:
    """Trials that ran to the limit: at each exposure, the best answer's log odds and whether it was wrong."""

    exposures: F64
    log_odds: F64
    wrong: Bools

    def __getitem__(self, trials: slice) -> "Traces":
        return Traces(self.exposures, self.log_odds[trials], self.wrong[trials])

    def stops(self, knots: F64, thresholds: F64) -> I64:
        """The look at which each trial ends."""
        passed = self.log_odds >= np.interp(np.log(self.exposures), np.log(knots), thresholds)
        passed[:, -1] = True
        return np.asarray(passed.argmax(axis=1))

    def outcome(self, knots: F64, thresholds: F64) -> tuple[float, float]:
        """The error and the mean exposure."""
        stops = self.stops(knots, thresholds)
        return float(self.wrong[np.arange(len(stops)), stops].mean()), float(self.exposures[stops].mean())


def exposure_for(error: float, exposures: ArrayLike, errors: ArrayLike) -> float:
    """The exposure at which a curve first comes down to `error`, linear in log exposure. Infinite if it never does."""
    order = np.argsort(exposures)
    logs, rates = np.log(exposures)[order], np.asarray(errors)[order]
    if rates.min() > error:
        return np.inf
    first = int(np.argmax(rates <= error))
    around = [first, max(first - 1, 0)]
    return float(np.exp(np.interp(error, rates[around], logs[around])))


@kernel
def _soft_cost(log_odds: F64, wrong: Bools, spent: F64, thresholds: F64, softness: float) -> tuple[float, F64]:
    """Mean V_0 and its gradient. V_k = s_k (wrong_k + spent_k) + (1 - s_k) V_k+1, with s_k the chance to stop."""
    trials, looks = log_odds.shape
    total, gradient = 0.0, np.zeros(looks)
    stop, alive = np.empty(looks), np.ones(looks)
    for trial in range(trials):
        last = 0
        while last < looks - 1 and alive[last] > 1e-5:
            stop[last] = 1 / (1 + np.exp((thresholds[last] - log_odds[trial, last]) / softness))
            alive[last + 1] = alive[last] * (1 - stop[last])
            last += 1
        value = wrong[trial, last] + spent[last]
        for look in range(last - 1, -1, -1):
            regret = wrong[trial, look] + spent[look] - value
            gradient[look] -= alive[look + 1] * stop[look] * regret / softness
            value += stop[look] * regret
        total += value
    return total / trials, gradient / trials


def fit_thresholds(traces: Traces, knots: F64, time_cost: float, start: F64) -> F64:
    """Anneal from `start`. Bends are penalised, since a few hard examples would otherwise shape the curve."""
    to_looks = np.stack([np.interp(np.log(traces.exposures), np.log(knots), row) for row in np.eye(len(knots))], 1)
    bends = np.diff(np.eye(len(knots)), 2, axis=0) / np.diff(np.log(knots)).mean() ** 1.5

    def log_cost(thresholds: F64, softness: float) -> tuple[float, F64]:
        spent = time_cost * traces.exposures
        cost, gradient = _soft_cost(traces.log_odds, traces.wrong, spent, to_looks @ thresholds, softness)
        bend = bends @ thresholds
        return np.log(cost) + SMOOTHNESS * bend @ bend, gradient @ to_looks / cost + 2 * SMOOTHNESS * bend @ bends

    bounds = [LOG_ODDS_RANGE] * len(knots)
    for softness in SOFTNESSES:
        start = minimize(log_cost, start, (softness,), "L-BFGS-B", True, bounds=bounds, options={"maxfun": 40}).x
    return start


@dataclass(frozen=True)
class Frontier:
    """The best thresholds for a range of time costs, from strict to lax. A fractional position lies between two."""

    knots: F64
    thresholds: F64
    errors: F64
    mean_exposures: F64

    def at(self, position: float) -> F64:
        return np.array([np.interp(position, np.arange(len(column)), column) for column in self.thresholds.T])

    def spread(self, count: int) -> F64:
        """Positions in even steps of log error and log exposure together."""
        points = np.log([self.errors + 1e-3, self.mean_exposures])
        lengths = np.append(0, np.cumsum(np.hypot(*np.diff(points)) + 1e-9))
        return np.interp(np.linspace(0, lengths[-1], count), lengths, np.arange(len(lengths)))

    def between(self, low_error: float, high_error: float, count: int) -> F64:
        """Positions in even steps from one error to another."""
        rising = np.maximum.accumulate(self.errors) + 1e-12 * np.arange(len(self.errors))
        low = max(low_error, rising[0] * 1.05)
        return np.interp(np.linspace(low, max(low, high_error), count), rising, np.arange(len(rising)))


def fit_frontier(traces: Traces, scenes: int | None = None) -> Frontier:
    """From a cost of time so low that the limit costs 0.1% of error, to one at which the first look costs 5%.

    All the trials shape the thresholds, but only the first `scenes` count in their errors and mean exposures.
    """
    first, limit = traces.exposures[[0, -1]]
    knots = np.geomspace(first, limit, KNOTS)
    thresholds, fitted = np.zeros(KNOTS), []
    for time_cost in np.geomspace(0.05 / first, 1e-3 / limit, 14):
        thresholds = fit_thresholds(traces, knots, time_cost, thresholds + 0.5)
        fitted.append(thresholds)
    errors, mean_exposures = np.transpose([traces[:scenes].outcome(knots, each) for each in reversed(fitted)])
    useful = np.flatnonzero(errors <= 1.03 * errors.min())[-1]  # Any stricter spends light for next to nothing.
    kept = slice(max(0, useful - 1), None)
    return Frontier(knots, np.array(fitted[::-1])[kept], errors[kept], mean_exposures[kept])
