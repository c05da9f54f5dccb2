import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.stats import binom

from photonpipe.training.guarantee import error_bound, least_plausible, trials_needed
from photonpipe.training.thresholds import Traces, _soft_cost, exposure_for, fit_frontier
from photonpipe.training.trials import best_log_odds, dim_frames


@given(st.integers(1, 20_000), st.floats(0, 0.9))
def test_at_the_bound_so_few_errors_have_a_chance_of_five_percent(trials, rate):
    errors = int(rate * trials)
    assert binom.cdf(errors, trials, error_bound(errors, trials)) == pytest.approx(0.05)


def test_ten_thousand_trials_certify_one_percent_with_83_errors_at_most():
    assert error_bound(83, 10_000) < 0.01 < error_bound(84, 10_000)
    assert error_bound(7, 7) == 1


def test_at_the_least_plausible_rate_so_many_errors_have_a_chance_of_one_percent():
    assert binom.sf(119, 10_000, least_plausible(120, 10_000)) == pytest.approx(0.01)
    assert least_plausible(0, 10) == 0


def test_trials_needed():
    assert trials_needed(0.01) == 299  # 0.99^299 is the first power under 0.05.
    needed = trials_needed(0.02, 0.015)
    assert error_bound(0.015 * needed, needed) <= 0.02 < error_bound(0.015 * 0.9 * needed, round(0.9 * needed))
    assert trials_needed(0.02, 0.02) is None


def drifting(trials, seed, hopeless_share=0.0):
    """Two classes whose log likelihood ratio drifts by 0.1 for each unit of exposure. A hopeless trial has no drift."""
    rng, exposures = np.random.default_rng(seed), np.geomspace(1, 1000, 60)
    steps = np.diff(exposures, prepend=0)
    drift = 0.1 * steps * (rng.random((trials, 1)) >= hopeless_share)
    ratio = np.cumsum(rng.normal(drift, np.sqrt(0.2 * steps), (trials, len(steps))), axis=1)
    return Traces(exposures, np.abs(ratio), ratio < 0)


def test_the_soft_cost_has_the_gradient_that_it_says():
    traces = drifting(50, 0)
    thresholds, spent = np.linspace(5, 1, 60), 1e-3 * traces.exposures

    def cost(at):
        return _soft_cost(traces.log_odds, traces.wrong, spent, at, 1.0)

    assert cost(thresholds)[1] == pytest.approx(approx_fprime(thresholds, lambda at: cost(at)[0]), abs=1e-5)


def light_at(error, traces, knots, family):
    errors, exposures = np.transpose([traces.outcome(knots, thresholds) for thresholds in family])
    return exposure_for(error, exposures, errors)


def test_fitted_thresholds_match_the_sprt_where_it_is_optimal_and_beat_a_fixed_exposure():
    frontier, fresh = fit_frontier(drifting(3000, 1)), drifting(10_000, 2)
    fitted = light_at(0.02, fresh, frontier.knots, map(frontier.at, frontier.spread(60)))
    constant = light_at(0.02, fresh, frontier.knots, np.arange(1, 6, 0.1)[:, None] * np.ones(12))
    assert fitted == pytest.approx(constant, rel=0.07)
    assert fitted < 0.6 * exposure_for(0.02, fresh.exposures, fresh.wrong.mean(axis=0))


def test_family_runs_from_strict_to_lax():
    frontier = fit_frontier(drifting(1000, 3, hopeless_share=0.05))
    assert frontier.errors[0] < 0.04 < 0.2 < frontier.errors[-1]
    assert frontier.mean_exposures[0] > 20 * frontier.mean_exposures[-1]


def test_exposure_for_interpolates_in_log_exposure():
    assert exposure_for(0.2, [100, 1], [0.1, 0.3]) == pytest.approx(10)
    assert exposure_for(0.05, [100, 1], [0.1, 0.3]) == np.inf


def test_best_log_odds_survives_certainty():
    assert best_log_odds(np.log([[0.1, 0.6, 0.3]])) == pytest.approx(np.log(1.5))
    assert best_log_odds(np.array([0, -500], np.float32)) == 500


@given(st.integers(1, 10**6))
def test_dim_frames_cover_every_photon_once(photons):
    offsets = dim_frames(photons).astype(int)
    assert (offsets[0], offsets[-1]) == (0, photons)
    assert (np.diff(offsets) >= 1).all()
    assert (np.diff(offsets) <= 2 + 0.011 * offsets[:-1]).all()
