"""The sequential test against a plain reading of the model format, on stock ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from support import graphs

from photonpipe import Classifier
from photonpipe.errors import InputError, ModelError
from photonpipe.model.metadata import Confirmation

TWO_STAGES = graphs.DENSE + graphs.CONFIRMER
MODELS = {
    "every frame": {},
    "by frames": {"clock": "frames"},
    "scheduled looks": {"looks": (5.0, 10.0, 20.0, 40.0, 80.0, 160.0)},
    "nothing there": {"labels": ("a", "b", "c"), "has_nothing": True},
    "two stages": {"body": TWO_STAGES, "confirmation": Confirmation(margin=1, min_wait=3, growth=1.5, max_wait=20)},
}


def by_the_book(model, frames):
    """(label, frames, photons, confidence, forced)"""
    stock, about = graphs.stock_runtime(model), model.metadata
    when, looks = about.confirmation, list(about.looks or ())
    lead = then = looked_at = 0
    for used, counts in enumerate(frames.cumsum(axis=0), 1):
        exposure = counts.sum() if about.clock == "photons" else used
        over = exposure >= about.knots[-1] or used >= about.frame_limit
        due = any(looked_at < look <= exposure for look in looks) if looks else exposure > looked_at
        if not over and not (due and exposure >= about.knots[0]):
            continue
        looked_at = exposure
        threshold = np.interp(np.log(exposure), np.log(about.knots), about.family[0].log_odds)
        scores = stock(counts, exposure)
        odds = log_odds(scores)
        if when:
            near = exposure >= then + when.min_wait and odds + lead >= threshold - when.margin
            if not (over or near or exposure >= then * when.growth + when.max_wait):
                continue
            scores = stock(counts, exposure, "confirm")
            odds, lead, then = log_odds(scores), log_odds(scores) - odds, exposure
        if over or odds >= threshold:
            label = scores.argmax() if scores.argmax() < len(about.labels) else None
            return label, used, counts.sum(), pytest.approx(np.exp(scores.max()), abs=1e-4), odds < threshold
    return None


def log_odds(scores):
    return scores.max() - logsumexp(np.delete(scores, scores.argmax()))


def trial(seed, frames=400):
    random = np.random.default_rng(seed)
    return random.poisson(random.uniform(0, random.choice([0.06, 0.3]), (6, 5)), (frames, 6, 5))


@pytest.mark.parametrize("name", MODELS)
def test_decisions_follow_the_documented_rule(name):
    model = graphs.model(spread=0.3, **MODELS[name])
    classifier, stops = Classifier(model), set()
    for seed in range(40):
        classifier.reset()
        decision = classifier.push(trial(seed))
        told = decision and (decision.label, decision.frames, decision.photons, decision.confidence, decision.forced)
        assert told == by_the_book(model, trial(seed))
        stops.add(decision and decision.frames)
    assert len(stops) > 10


@pytest.fixture(scope="module")
def two_stages():
    return Classifier(graphs.model(spread=0.3, **MODELS["two stages"]))


@given(
    seed=st.integers(0, 1000),
    cuts=st.lists(st.integers(0, 150)),
    dtype=st.sampled_from(["u1", "i1", "<u2", ">u2", "i4", ">i8"]),
    order=st.sampled_from("CF"),
)
def test_a_decision_does_not_depend_on_how_frames_are_pushed(two_stages, seed, cuts, dtype, order):
    frames = trial(seed)
    two_stages.reset()
    whole = two_stages.push(frames)
    two_stages.reset()
    for piece in np.split(frames.astype(dtype, order=order), sorted(cuts)):
        decision = two_stages.push(piece[0] if len(piece) == 1 else piece)
    assert decision == whole


def test_a_decision_stands_until_reset(two_stages):
    two_stages.reset()
    first = two_stages.push(trial(0))
    assert two_stages.push(trial(1)) == first
    two_stages.reset()
    assert two_stages.push(trial(1)) != first


def test_after_a_stop_the_evidence_is_that_which_decided(two_stages):
    two_stages.reset()
    decision = two_stages.push(trial(0))
    assert np.exp(two_stages.evidence()[0][decision.label]) == pytest.approx(decision.confidence)


def test_the_dark_ends_at_the_frame_limit_with_nothing_there(two_stages):
    two_stages.reset()
    decision = two_stages.push(np.zeros((3000, 6, 5), bool))
    assert (decision.label, decision.frames, decision.photons, decision.forced) == (None, 2000, 0, True)


def test_the_exposure_limit_forces_an_answer():
    model = graphs.model(family=(graphs.thresholds(900.0, 900.0, 900.0),))
    decision = Classifier(model).push(np.ones((20, 6, 5), bool))
    assert (decision.frames, decision.photons, decision.forced) == (10, 300, True)
    assert decision.label == graphs.stock_runtime(model)(np.full((6, 5), 10), 300).argmax()


def test_a_fixed_exposure():
    model, frames = graphs.model(), trial(3)
    decision = Classifier(model, exposure_frames=77).push(frames)
    counts = frames[:77].sum(axis=0)
    assert (decision.frames, decision.label) == (77, graphs.stock_runtime(model)(counts, counts.sum()).argmax())


FAMILY = (
    graphs.thresholds(9.0, 9.0, 9.0, error=0.005, error_bound=0.01, mean_exposure=100.0),
    graphs.thresholds(6.0, 6.0, 6.0, error=0.02, error_bound=0.04, mean_exposure=50.0),
    graphs.thresholds(3.0, 3.0, 3.0, error=0.025, error_bound=0.03, mean_exposure=20.0),
)


@pytest.mark.parametrize(
    ("options", "threshold"),
    [({"error": 0.01}, 9), ({"error": 0.035}, 9), ({"error": 0.04}, 3), ({"time_cost": 0}, 9), ({"time_cost": 1}, 3)],
)
def test_the_laxest_certified_thresholds_are_chosen(options, threshold):
    """At 0.035 the last member would pass alone, but testing in order has ended at the one before."""
    assert Classifier(graphs.model(family=FAMILY), **options).evidence()[1] == threshold


def test_a_retuned_classifier_decides_as_a_new_one_but_claims_nothing():
    classifier = Classifier(graphs.model(family=FAMILY), error=0.01)
    classifier.retune(FAMILY[2])
    assert classifier.evidence()[1] == 3
    assert classifier.push(trial(0)) == Classifier(classifier.model, error=0.04).push(trial(0))
    assert not classifier.describe()["certified"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"error": 0.001}, "The least that it can is 0.01"),
        ({"error": 1}, "One percent is 0.01"),
        ({"error": float("nan")}, "between 0 and 1"),
        ({"error": 0.05, "exposure_frames": 5}, "only one"),
        ({"exposure_frames": 0}, "1 frame or more"),
        ({"time_cost": -1}, "0 or more"),
    ],
)
def test_a_stop_that_cannot_be_had_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        Classifier(graphs.model(family=FAMILY), **options)


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (np.zeros((5, 6), bool), r"shape \(6, 5\)"),
        (np.zeros((3, 6, 5, 2), bool), r"shape \(6, 5\)"),
        (np.zeros((6, 5)), "bool or integer"),
        (np.full((6, 5), -1), "0 to 65,535"),
        (np.full((6, 5), -1, np.int8), "0 to 65,535"),
        (np.full((2, 6, 5), 70_000), "0 to 65,535"),
    ],
)
def test_bad_frames_are_refused_and_leave_the_trial_as_it_was(two_stages, frames, message):
    two_stages.reset()
    expected = two_stages.push(trial(0))
    two_stages.reset()
    two_stages.push(trial(0)[0])
    with pytest.raises(InputError, match=message):
        two_stages.push(frames)
    assert two_stages.push(trial(0)[1:]) == expected


def test_a_model_that_needs_the_light_level_asks_for_it():
    with pytest.raises(ModelError, match="ppp_per_frame"):
        Classifier(graphs.model(clock="ppp")).push(trial(0))
