import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import logsumexp

from photonpipe.errors import InputError
from photonpipe.stopping.boundaries import HARD, boundary, fit_rule, is_above, simulate
from photonpipe.stopping.optimal import optimal_risk, optimal_threshold


@pytest.mark.parametrize(
    ("drift", "error_cost", "step", "threshold", "risk"),
    [(2.0, 5, 0.01, 1.74, 1.598), (2.0, 20, 0.01, 3.38, 2.630), (12.0, 1, 0.002, 1.95, 0.291)],
)
def test_the_dynamic_programme_matches_an_independent_one(drift, error_cost, step, threshold, risk):
    assert optimal_threshold(drift, error_cost, step) == pytest.approx(threshold, rel=0.01)
    assert optimal_risk([drift, drift], error_cost, step) == pytest.approx(risk, rel=0.01)


@pytest.mark.parametrize("drift_times_cost", [3, 100, 1e6])
def test_tiny_steps_give_the_threshold_of_continuous_time(drift_times_cost):
    exact = brentq(lambda z: 2 * (z + math.sinh(z)) - drift_times_cost, 0, 50)
    assert optimal_threshold(1e-7, drift_times_cost / 1e-7) == pytest.approx(exact, abs=0.02)


def test_no_rule_beats_the_optimum_and_a_sprt_nears_it():
    drifts, error_cost, step = np.array([12.0, 12.0]), 1, 0.002
    upper, lower = fit_rule("a-sprt", drifts, error_cost, step)
    sides = [boundary(upper.sharpness, upper.thresholds)], [boundary(lower.sharpness, -lower.thresholds)]
    times, errors = simulate(drifts, error_cost, step, *sides, trials=40_000, seed=1)
    assert 0.993 < (times + error_cost * errors).mean() / 0.291 < 1.015


@given(
    seed=st.integers(0, 1 << 30),
    sharpness=st.sampled_from([0.5, 1, 4.61, HARD]),
    sign=st.sampled_from([1, -1]),
    locations=st.sampled_from([1, 2, 300]),
)
def test_a_boundary_is_the_formula_of_the_family(seed, sharpness, sign, locations):
    random = np.random.default_rng(seed)
    thresholds, log_ratios = sign * random.uniform(1, 5, locations), random.normal(0, 3, locations)
    reference = sign * np.abs(thresholds).max()

    def excess(shift):
        scaled = sharpness * reference / thresholds * (log_ratios + shift - math.log(locations))
        return logsumexp(scaled) / sharpness - reference

    crossing, surface = brentq(excess, -99, 99), boundary(sharpness, thresholds)
    for distance in 1e-5, 0.03, 1, 1e6:
        assert is_above(surface, log_ratios + crossing + distance)
        assert not is_above(surface, log_ratios + crossing - distance)


def test_three_locations_are_refused():
    with pytest.raises(InputError, match="one or two"):
        optimal_risk([1.0, 1.0, 1.0], 5)
