import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax

from photonpipe.evidence.onset import credible_onset, onset_posterior, step_onset

ONE_TEMPLATE = np.zeros(1)


# In case 5 of Ma's primer a stimulus steps from -1 to 1 in unit noise, so a measurement's log ratio is twice itself.
def test_the_primers_posterior_peaks_at_step_seven():
    measured = np.array([-0.46, 0.83, -3.26, -0.14, -0.68, -2.31, 0.57, 1.34, 4.58, 3.77])
    posterior = onset_posterior(2 * measured[:, None], ONE_TEMPLATE, 10)
    assert (credible_onset(posterior)[0] + 1, round(posterior.max(), 3)) == (7, 0.737)


def test_the_primers_estimate_is_right_as_often_as_it_says():
    changes = np.arange(60_000) % 10
    series = np.random.default_rng(0).normal(np.where(np.arange(10) >= changes[:, None], 1, -1))
    estimates = [onset_posterior(2 * one[:, None], ONE_TEMPLATE, 10).argmax() for one in series]
    assert np.mean(estimates == changes) == pytest.approx(0.683, abs=0.006)


@given(seed=st.integers(0, 1 << 30), hazard=st.sampled_from([1e-12, 1e-3, 0.3]), spread=st.sampled_from([0.1, 3, 300]))
def test_the_recursion_equals_the_sum_over_every_onset(seed, hazard, spread):
    log_ratios, log_odds = np.random.default_rng(seed).normal(0, spread, (25, 3)), np.full(3, -np.inf)
    for end, frame in enumerate(log_ratios, 1):
        step_onset(log_odds, frame, hazard)
        onsets = [math.log(hazard * (1 - hazard) ** t) + log_ratios[t:end].sum(axis=0) for t in range(end)]
        assert log_odds == pytest.approx(logsumexp(onsets, axis=0) - end * math.log(1 - hazard), abs=1e-8)


@given(seed=st.integers(0, 1 << 30), end=st.integers(1, 50))
def test_the_posterior_covers_what_a_ring_still_holds(seed, end):
    log_ratios, ring, weights = np.random.default_rng(seed).normal(size=(end, 2)), np.zeros((16, 2)), np.log([0.2, 0.8])
    for frame in range(end):
        ring[frame % 16] = log_ratios[frame]
    expected = softmax([logsumexp(log_ratios[t:].sum(axis=0) + weights) for t in range(max(end - 16, 0), end)])
    posterior = onset_posterior(ring, weights, end)
    assert posterior == pytest.approx(expected)
    best, earliest, latest = credible_onset(posterior)
    assert earliest <= best <= latest
    assert expected[earliest : latest + 1].sum() >= 0.95
