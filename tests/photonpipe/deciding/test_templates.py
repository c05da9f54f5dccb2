import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp, softmax
from scipy.stats import binom
from support.likelihoods import draw, log_likelihoods, pixel_log_likelihoods, spot

import photonpipe
from photonpipe.errors import InputError
from photonpipe.pixelmap.calibration import Calibration
from photonpipe.pixelmap.mapping import Mapping
from photonpipe.sources.block import Sensor

from_templates = photonpipe.Classifier.from_templates
ION = 0.002 + np.array([0.002, 0.02])[:, None, None] * spot(4, 1)


@given(seed=st.integers(0, 1 << 30), binary=st.booleans(), classes=st.integers(2, 6), light=st.sampled_from([0.02, 2]))
def test_it_stops_where_scipys_posterior_first_passes_the_threshold(seed, binary, classes, light):
    random = np.random.default_rng(seed)
    rates, priors = light * random.uniform(0.5, 1, (classes, 3, 2)), random.uniform(1, 5, classes)
    frames = draw(random, rates[0], int(60 / light), binary)
    posteriors = softmax(log_likelihoods(frames, rates) + np.log(priors), axis=1)
    sure = np.flatnonzero(posteriors.max(axis=1) > 0.95)

    classifier = from_templates(rates, error=0.05, priors=priors)
    decision = classifier.push(frames) or classifier.conclude()
    last = sure[0] if len(sure) else len(frames) - 1
    assert (decision.label, decision.frames) == (posteriors[last].argmax(), last + 1)
    assert (decision.photons, decision.truncated) == (frames[: last + 1].sum(), not len(sure))
    assert decision.confidence == pytest.approx(posteriors[last].max(), abs=1e-4)


def test_templates_of_one_class_are_averaged_as_likelihoods():
    random = np.random.default_rng(0)
    rates = random.uniform(0.05, 0.1, (5, 3, 3))
    frames = draw(random, rates[2], 40)
    own = log_likelihoods(frames, rates)[-1]
    expected = softmax([logsumexp(own[[0, 2, 3]]) - math.log(3), logsumexp(own[[1, 4]]) - math.log(2)])
    for classifier in (
        from_templates(rates, labels=list("abaab"), exposure_frames=40),
        from_templates({"a": rates[[0, 2, 3]], "b": rates[[1, 4]]}, exposure_frames=40),
    ):
        assert classifier.push(frames).frames == 40
        assert classifier.labels == ("a", "b")
        assert np.exp(classifier.evidence()[0]) == pytest.approx(expected, abs=1e-5)


def test_an_unknown_brightness_is_integrated_out():
    random = np.random.default_rng(1)
    rates = random.uniform(0.02, 0.1, (3, 3, 3)) * np.array([1, 2, 4])[:, None, None]
    frames = draw(random, 0.3 * rates[2] + 0.01, 40, binary=False)
    factors = np.geomspace(0.05, 20, 600)
    scores = [logsumexp(log_likelihoods(frames, factors[:, None, None] * one + 0.01)[-1]) for one in rates]
    classifier = from_templates(rates, brightness=(0.05, 20), dark_rate=0.01, exposure_frames=40)
    classifier.push(frames)
    assert classifier.evidence()[0] == pytest.approx(scores - logsumexp(scores), abs=0.03)


def test_a_dim_scene_is_not_taken_for_the_dimmer_class():
    rates = 0.02 + np.array([0.1 * spot(4, 1), 0.3 * np.roll(spot(4, 1), 1, axis=1)])
    frames = draw(np.random.default_rng(2), 0.2 * rates[1], 5000)
    assert from_templates(rates, error=1e-4).push(frames).label == 0
    assert from_templates(rates, error=1e-4, brightness=(0.1, 10)).push(frames).label == 1


def test_costs_choose_the_answer_of_least_expected_cost():
    random = np.random.default_rng(3)
    rates, costs = random.uniform(0.05, 0.1, (3, 2, 2)), np.array([[0, 1, 9], [4, 0, 1], [1, 7, 0]])
    classifier, overruled = from_templates(rates, costs=costs, exposure_frames=30), 0
    for _ in range(40):
        frames = draw(random, rates[random.integers(3)], 30)
        posterior = softmax(log_likelihoods(frames, rates)[-1])
        classifier.reset()
        label = classifier.push(frames).label
        assert label == (posterior @ costs).argmin()
        overruled += label != posterior.argmax()
    assert overruled


@given(seed=st.integers(0, 1 << 30), cheapest=st.sampled_from([0, 0.2, 1]))
def test_with_costs_and_mixtures_it_stops_once_the_expected_cost_is_low_enough(seed, cheapest):
    random = np.random.default_rng(seed)
    rates, costs = random.uniform(0.05, 0.15, (6, 3, 3)), np.array([[0, cheapest, 1], [2 - cheapest, 0, 1], [1, 1, 0]])
    frames = draw(random, rates[0], 2000)
    risks = softmax(logsumexp(log_likelihoods(frames, rates).reshape(-1, 3, 2), axis=2), axis=1) @ costs
    last = np.argmax(risks.min(axis=1) < 0.02)
    decision = from_templates(rates, labels=list("aabbcc"), costs=7 * costs, error=0.02).push(frames)
    assert (decision.label, decision.frames) == (risks[last].argmin(), last + 1)


def test_a_calibration_gives_each_pixel_its_gain_and_its_dark_counts():
    random = np.random.default_rng(7)
    rates, gain, dark = random.uniform(0.02, 0.1, (2, 3, 3)), *random.uniform(0.3, 1, (2, 3, 3)) * [[[2]], [[0.1]]]
    bad = np.eye(3, dtype=bool)
    frames = draw(random, rates[0] * gain + dark, 50)
    for dark_rate, seen in (0, rates * gain + dark), (0.05, (rates + 0.05) * gain):
        classifier = from_templates(rates, exposure_frames=50, dark_rate=dark_rate)
        classifier.attach(Sensor(name="chip", height=3, width=3), Mapping(calibration=Calibration(bad, gain, dark)))
        classifier.push(frames | bad)
        expected = softmax(pixel_log_likelihoods(frames, seen)[:, :, ~bad].sum(axis=(0, 2)))
        assert np.exp(classifier.evidence()[0]) == pytest.approx(expected, abs=1e-5)


def test_errors_keep_walds_bound_in_half_the_best_fixed_exposure(tmp_path):
    rates, error, trials = np.array([0.01, 0.02])[:, None, None] * np.ones((2, 2)), 0.001, 6000
    with photonpipe.open("emulator", rates=rates) as source:
        list(photonpipe.run(source, from_templates(rates, error=error), trials=trials, out=tmp_path / "run.h5"))
    run = photonpipe.load_run(tmp_path / "run.h5")
    assert run.summary.labelled == trials
    assert binom.sf(run.summary.errors - 1, trials, error / (1 - error)) > 0.01
    # The total count is sufficient here, so the best test of fixed length is a threshold on it.
    looks, counts, (dim, bright) = 4 * int(2 * run.summary.mean_frames), np.arange(200), -np.expm1(-rates[:, 0, 0])
    assert ((binom.sf(counts, looks, dim) + binom.cdf(counts, looks, bright)) / 2).min() > error


def test_a_dearer_frame_ends_the_trial_sooner():
    frames = draw(np.random.default_rng(4), ION[1], 3000)
    lengths = [from_templates(ION, time_cost=cost).push(frames).frames for cost in (1e-3, 1e-6, 1e-9)]
    assert lengths[0] < lengths[1] < lengths[2]


def test_the_limit_forces_an_answer_that_stands_until_reset():
    classifier = from_templates(ION, error=1e-9, max_frames=5)
    decision = classifier.push(np.zeros((9, 4, 4), bool))
    assert (decision.label, decision.frames, decision.forced) == (0, 5, True)
    assert classifier.push(np.ones((4, 4), bool)) == decision
    classifier.reset()
    assert classifier.push(np.ones((5, 4, 4), bool)).label == 1


def test_binned_and_turned_pixels_each_keep_their_own_likelihood():
    random = np.random.default_rng(5)
    rates = random.uniform(0.4, 2, (2, 3, 2))
    on_sensor = np.rot90(rates, -1, (1, 2)).repeat(2, 1).repeat(2, 2) / 4
    region = draw(random, on_sensor[0], 6)
    classifier = from_templates(rates, exposure_frames=6)
    classifier.attach(Sensor(name="chip", height=5, width=8), Mapping(roi=(1, 2, 4, 6), bin=2, rotate=90))
    decision = classifier.push(np.pad(region, ((0, 0), (1, 0), (2, 0)), constant_values=True))
    assert decision.photons == region.sum()
    assert np.exp(classifier.evidence()[0]) == pytest.approx(softmax(log_likelihoods(region, on_sensor)[-1]), abs=1e-5)


def test_colour_channels_are_pixels_of_their_own():
    random = np.random.default_rng(6)
    rates = random.uniform(0.05, 0.1, (2, 2, 4, 3))
    frames, classifier = draw(random, rates[1], 20), from_templates(rates, exposure_frames=20)
    classifier.push(frames)
    expected = softmax(log_likelihoods(frames.reshape(20, 2, 12), rates.reshape(2, 2, 12))[-1])
    assert np.exp(classifier.evidence()[0]) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("options", "certified"),
    [({}, True), ({"priors": [1, 3]}, True), ({"costs": [[0, 1], [5, 0]]}, False), ({"time_cost": 1e-4}, False)],
)
def test_it_says_whether_the_error_rate_applies(options, certified):
    assert from_templates(ION, **options).describe()["certified"] is certified


def changed(value):
    rates = ION.copy()
    rates[1, 2, 3] = value
    return rates


@pytest.mark.parametrize(
    ("rates", "options", "message"),
    [
        (changed(0), {}, "rate of zero at row 2, column 3.*--dark-rate"),
        (changed(-1), {}, "between 0 and"),
        (changed(np.inf), {}, "between 0 and"),
        (changed(np.nan), {}, "no missing value"),
        (np.ma.masked_equal(changed(7), 7), {}, "no missing value"),
        ([[[0.1, None]], [[0.1, 0.2]]], {}, "none missing"),
        ([[[0.1]], [[0.1, 0.2]]], {}, "one shape"),
        (ION[0], {}, "shape"),
        (ION[:1], {}, "two classes"),
        (ION[[0, 0]], {}, "the same"),
        (np.zeros((2, 4, 4)), {}, "the same"),
        (np.array([ION[0], 2 * ION[0]]), {"brightness": (0.1, 10)}, "only by a brightness"),
        (ION, {"brightness": (2, 1)}, "LOW < HIGH"),
        (ION, {"labels": ["one"]}, "one label each"),
        (ION, {"priors": [1, 1, 1]}, r"priors of the shape \(2,\)"),
        (ION, {"priors": [0, 0]}, "all zero"),
        (ION, {"priors": [np.nan, 1]}, "finite"),
        (ION, {"costs": np.ones((3, 3))}, r"costs of the shape \(2, 2\)"),
        (ION, {"error": 0}, "error rate must be"),
        (ION, {"error": np.nan}, "error rate must be"),
        (ION, {"error": 0.01, "exposure_frames": 5}, "only one of"),
        (ION, {"dark_rate": -1}, "dark rate"),
    ],
)
def test_bad_templates_and_options_are_named(rates, options, message):
    with pytest.raises(InputError, match=message):
        from_templates(rates, **options)


def test_counts_are_refused_once_frames_were_binary():
    classifier = from_templates(ION)
    classifier.push(np.zeros((4, 4), bool))
    with pytest.raises(InputError, match="binary=False"):
        classifier.push(np.full((4, 4), 2))


@given(
    rates=st.lists(st.sampled_from([0, 1e-300, 1e-12, 0.01, 1, 800, 65_535]), min_size=4, max_size=4),
    priors=st.sampled_from([None, [0, 1], [1e-300, 1e300], [30, 90]]),
    costs=st.sampled_from([None, [[0, 0], [1, 0]], [[5, 1e9], [6, 2]]]),
    count=st.sampled_from([False, True, 0, 65_535]),
    active=st.booleans(),
)
def test_extremes_give_an_answer_or_an_error_but_never_a_nan(rates, priors, costs, count, active):
    try:
        classifier = from_templates(
            np.reshape(rates, (2, 1, 2)), priors=priors, costs=costs, active=active, dark_rate=1e-20, max_frames=3
        )
    except InputError:
        return
    assert 0 <= classifier.push(np.full((3, 1, 2), count)).confidence <= 1
    assert not np.isnan(classifier.evidence()[0]).any()
