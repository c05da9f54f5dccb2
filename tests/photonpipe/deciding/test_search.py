import math
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logsumexp, softmax
from scipy.stats import binom
from support.emulated import emulate
from support.likelihoods import draw, pixel_log_likelihoods, search_scenes, tiled

import photonpipe
from photonpipe import Search
from photonpipe.errors import InputError
from photonpipe.stopping.boundaries import RULES
from photonpipe.stopping.optimal import optimal_risk

EVEN = np.array([0.01, 0.02])[:, None, None] * np.ones((2, 2))
GRID = 2, 3


def local_log_likelihoods(frames, tiles, gains=1.0, dark_rate=0.0):
    """(frames, locations, classes), of all the frames up to each."""
    light = np.kron(np.broadcast_to(gains, GRID), np.ones(tiles.shape[1:]))
    pixels = pixel_log_likelihoods(frames, np.tile(tiles, (1, *GRID)) * light + dark_rate).cumsum(axis=0)
    by_location = pixels.reshape(len(frames), len(tiles), GRID[0], tiles.shape[1], GRID[1], -1).sum(axis=(3, 5))
    return by_location.reshape(len(frames), len(tiles), -1).transpose(0, 2, 1)


@given(seed=st.integers(0, 1 << 30), binary=st.booleans(), present=st.booleans())
def test_sprt_stops_where_scipys_posterior_first_passes_the_threshold(seed, binary, present):
    random = np.random.default_rng(seed)
    tiles, gains = np.cumsum(random.uniform(0.1, 0.3, (2, 3, 2)), axis=0), random.uniform(0.5, 2, GRID)
    scene = tiled(tiles, (random.permutation(6) < present).astype(int).reshape(GRID)) * np.kron(gains, np.ones((3, 2)))
    frames = draw(random, scene + 0.01, 300, binary)
    log_ratios = np.diff(local_log_likelihoods(frames, tiles, gains, 0.01))[..., 0]
    presence = expit(logsumexp(log_ratios, axis=1) - math.log(6) + math.log(1 / 3))
    last = np.flatnonzero(abs(presence - 0.5) > 0.49)[0]

    decision = Search(tiles, target=1, grid=GRID, gains=gains, dark_rate=0.01, priors=[3, 1], error=0.01).push(frames)
    assert (decision.label, decision.frames) == (presence[last] > 0.5, last + 1)
    assert decision.location == (log_ratios[last].argmax() if decision.label else None)
    assert decision.confidence == pytest.approx(max(presence[last], 1 - presence[last]), abs=1e-5)


@pytest.mark.parametrize(
    ("mixes", "mean_field"),
    [
        ([[0, 0, 1, 1]], False),
        ([[0, 0, 1, 0], [0, 0, 0, 1], [0, 0, 1, 3]], False),
        ([[0, 0, 1, 0], [0, 0, 0, 1], [0, 0, 1, 3]], True),
        ([[1, 0, 4, 1], [0, 1, 1, 4]], False),
    ],
    ids=["one mix", "unknown mix", "mean field", "correlated"],
)
def test_each_model_equals_the_sum_over_every_scene(mixes, mean_field):
    random = np.random.default_rng(0)
    tiles, weights = random.uniform(0.1, 0.4, (4, 2, 2)), np.arange(1, len(mixes) + 1)
    frames = draw(random, tiled(tiles, [[2, 3, 3], [3, 0, 2]]), 25)
    search = Search(
        tiles, target=[0, 1], grid=GRID, mixes=mixes, mix_priors=weights, mean_field=mean_field, error=1e-12
    )
    assert search.push(frames) is None

    shares, weights = np.array(mixes, float).reshape(-1, 2, 2), weights / weights.sum()
    shares[:, 0] += ~shares[:, 0].any(axis=1, keepdims=True)
    shares = (shares / shares.sum(axis=2, keepdims=True)).reshape(-1, 4)
    if mean_field:
        shares, weights = (weights @ shares)[None], np.ones(1)
    scenes = np.indices([4] * 6).reshape(6, -1).T
    likelihoods = softmax(local_log_likelihoods(frames, tiles)[-1][np.arange(6), scenes].sum(axis=1))
    chances, is_target = likelihoods * (weights @ shares[:, scenes].prod(axis=2)), scenes < 2
    absent = chances[is_target.sum(axis=1) == 0].sum()
    at_each = chances * (is_target.sum(axis=1) == 1) @ is_target
    assert search.log_ratios.ravel() == pytest.approx(np.log(at_each / absent), abs=1e-4)
    assert np.exp(search.evidence()[0][1]) == pytest.approx(at_each.mean() / (at_each.mean() + absent), abs=1e-5)
    assert search.describe()["certified"] is not mean_field


def emulated(search, trials, **options):
    with photonpipe.open("emulator", **options) as source:
        decisions = list(photonpipe.run(source, search, trials=trials))
    return np.array([decision.label for decision in decisions]) != np.arange(trials) % 2, decisions


def test_on_the_emulator_it_keeps_its_error_rate_and_finds_the_place():
    wrong, decisions = emulated(Search(EVEN, target=1, grid=(3, 3), error=0.02), 1800, **search_scenes(EVEN, 3))
    assert binom.sf(wrong.sum() - 1, 1800, 0.02) > 0.01
    assert np.mean([decision.location == index % 9 for index, decision in enumerate(decisions[1::2])]) > 0.95


@cache
def least_risk(drift, error_cost):
    return optimal_risk([drift, drift], error_cost)


@pytest.mark.parametrize("rule", RULES)
def test_every_rule_nears_the_optimal_risk_on_photons(rule):
    tiles, error_cost = np.array([0.02, 0.03])[:, None, None] * np.ones((3, 3)), 500
    scenes = {"rates": np.array([tiled(tiles, [holds]) for holds in ([0, 0], [1, 0], [0, 0], [0, 1])])}
    search = Search(tiles, target=1, grid=(1, 2), rule=rule, time_cost=1 / error_cost)
    _, decisions = emulated(search, 1000, labels=np.array([0, 1, 0, 1]), **scenes)
    risk = np.mean([decision.frames + error_cost * (1 - decision.confidence) for decision in decisions])
    assert risk == pytest.approx(least_risk(9 * 0.01 * math.log(1.5) / 2, error_cost), rel=0.06)
    assert not search.describe()["certified"]


def test_a_dear_miss_makes_absent_wait_longer():
    frames = draw(np.random.default_rng(1), tiled(EVEN, np.zeros(GRID, int)), 4000)
    even, wary = (Search(EVEN, target=1, grid=GRID, costs=costs).push(frames) for costs in (None, [[0, 1], [99, 0]]))
    assert (even.label, wary.label) == (0, 0)
    # The costs are scaled to a mean of one, and the expected cost must fall to the error rate.
    assert 1.98 * (1 - wary.confidence) < 0.01 < 1.98 * (1 - even.confidence)


def digits_side_by_side(frames, first):
    return np.concatenate([emulate(frames, first_trial=first + index)[..., 0] > 0 for index in range(3)], axis=2)


@pytest.mark.parametrize("model", ["mnist-fast", "mnist"])
def test_a_network_finds_a_digit_among_others(model):
    with photonpipe.open("emulator") as source:
        truths = [source.showing(index).truth for index in range(24)]
    right = []
    for first in range(0, 24, 3):
        shown, frames = truths[first : first + 3], digits_side_by_side(3000, first)
        target = next((digit for digit in shown[::-1] if shown.count(digit) == 1), shown[0]) if first % 2 else None
        search = Search(model, target=min(set(range(10)) - set(shown)) if target is None else target, grid=(1, 3))
        decision = search.push(frames) or search.conclude()
        right.append(decision.location == (None if target is None else shown.index(target)))
    assert sum(right) >= 7
    assert not search.describe()["certified"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "cat"}, "cat"),
        ({"target": [0, 1]}, "but not all"),
        ({"grid": (0, 3)}, "rows, columns"),
        ({"grid": 6}, "rows, columns"),
        ({"grid": (10**6, 10**6)}, "up to"),
        ({"rule": "best"}, "no search rule"),
        ({"rule": "a-sprt"}, "--time-cost"),
        ({"gains": np.ones(6)}, "grid's shape"),
        ({"gains": np.zeros(GRID)}, "above zero"),
        ({"mixes": [[0, 1]]}, "not a target"),
        ({"mixes": [[1, 0, 0]]}, "row of 2"),
        ({"mixes": [[1, 0]], "mix_priors": [1, 1]}, "one prior each"),
        ({"priors": [1, 0]}, "above zero"),
        ({"costs": np.ones((3, 3))}, "shape"),
    ],
)
def test_a_bad_search_is_named(options, message):
    with pytest.raises(InputError, match=message):
        Search(EVEN, **{"target": 1, "grid": GRID} | options)
