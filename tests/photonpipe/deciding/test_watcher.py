import tracemalloc

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from scipy.stats import binom, poisson
from support.emulated import emulate
from support.likelihoods import draw, log_likelihoods, spot

import photonpipe
from photonpipe import Classifier, Search, Watcher
from photonpipe.errors import InputError

BACKGROUND = 0.004
SPOTS = BACKGROUND + 0.05 * np.array([spot(6, 1), np.roll(spot(6, 1), 1, axis=1)])
EMPTY = np.full((6, 6), BACKGROUND)
DIGIT_BACKGROUND = 0.03 * 0.0025


def watcher(false_alarms_per_frame=1e-7, **options):
    classifier = Classifier.from_templates(SPOTS, **options)
    return Watcher(classifier, background=BACKGROUND, false_alarms_per_frame=false_alarms_per_frame)


def film(seed, *spans, binary=True):
    random = np.random.default_rng(seed)
    return np.concatenate([draw(random, rates, frames, binary) for rates, frames in spans])


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_the_onset_and_its_interval_are_those_of_scipys_posterior(seed, binary):
    frames = film(seed, (EMPTY, 3000), (SPOTS[seed % 2], 200), binary=binary)
    (decision,) = watcher(error=0.5).watch(frames)
    seen = frames[: decision.onset_frame + decision.frames]
    ratios = log_likelihoods(seen[::-1], SPOTS) - log_likelihoods(seen[::-1], EMPTY[None])
    posterior = softmax(logsumexp(ratios, axis=1))[::-1]
    assert decision.onset_frame == posterior.argmax()
    assert [decision.onset_earliest, decision.onset_latest] == posterior.cumsum().searchsorted([0.025, 0.975]).tolist()
    assert decision.photons == seen[decision.onset_frame :].sum()


def test_each_scene_is_reported_once_with_its_class_and_its_onset():
    scenes = 300
    timing = {"blank_frames": 500, "blank_jitter_frames": 0, "show_frames": 500, "trial_frames": scenes * 1000}
    images = (SPOTS - BACKGROUND) / 0.096
    light = {"scenes": images, "labels": np.arange(2), "ppp_per_frame": 0.1, "dark_share": 0.04}
    with photonpipe.open("emulator", trigger="none", **light, **timing) as source:
        decisions = list(photonpipe.run(source, watcher()))
    assert len(decisions) == scenes
    wrong = sum(decision.label != index % 2 for index, decision in enumerate(decisions))
    missed = sum(not d.onset_earliest <= index * 1000 + 500 <= d.onset_latest for index, d in enumerate(decisions))
    assert binom.sf(wrong - 1, scenes, 0.01) > 0.01
    assert binom.sf(missed - 1, scenes, 0.05) > 0.01


@pytest.mark.parametrize("kind", ["templates", "network"])
def test_false_alarms_are_no_more_than_asked_and_not_far_fewer(kind):
    rate, frames = 1e-3, 400_000
    if kind == "templates":
        watch, scene = watcher(rate), EMPTY
    else:
        watch = Watcher(Classifier("mnist-fast"), background=DIGIT_BACKGROUND, false_alarms_per_frame=rate)
        scene = np.full((28, 28), DIGIT_BACKGROUND)
    with photonpipe.open("emulator", rates=scene[None], trigger="none", trial_frames=frames) as source:
        alarms = len(list(photonpipe.run(source, watch)))
    assert poisson.sf(alarms - 1, rate * frames) > 0.01
    assert alarms > rate * frames / 10


@pytest.mark.parametrize("model", ["mnist-fast", "mnist"])
def test_a_network_decides_as_if_triggered_at_the_estimated_onset(model):
    timing = {"blank_frames": 1500, "blank_jitter_frames": 0, "show_frames": 2500}
    frames = emulate(41_000, trigger="none", **timing)[..., 0] > 0
    decisions, alone = Watcher(Classifier(model), background=DIGIT_BACKGROUND).watch(frames), Classifier(model)
    assert [round((decision.onset_frame - 1500) / 4000, 1) for decision in decisions] == list(range(10))
    for decision in decisions:
        alone.reset()
        own = alone.push(frames[decision.onset_frame :][: decision.frames]) or alone.conclude()
        assert (decision.label, decision.confidence, decision.truncated) == (own.label, own.confidence, own.truncated)


def test_a_network_is_watched_in_counts_too():
    frames = emulate(1500, trigger="none", blank_frames=500, blank_jitter_frames=0, bit_depth=4, ppp_per_frame=0.1)
    decisions = Watcher(Classifier("mnist-fast"), background=0.003).watch(frames)
    assert frames.max() > 1
    assert [decision.onset_frame for decision in decisions] == [500]


def test_a_scene_that_leaves_too_soon_is_marked_and_the_next_is_still_seen():
    frames = film(0, (EMPTY, 500), (SPOTS[0], 70), (EMPTY, 1500), (SPOTS[1], 2000))
    brief, whole = watcher(error=1e-15).watch(frames)
    assert (brief.label, brief.truncated, whole.label, whole.truncated) == (0, True, 1, False)
    assert abs(whole.onset_frame - 2070) < 30


def test_the_limit_forces_an_answer():
    (decision,) = watcher(error=1e-15, max_frames=3).watch(film(1, (EMPTY, 100), (SPOTS[0], 500)))
    assert decision.forced


def test_after_a_reset_it_waits_for_the_scene_to_go():
    watch = watcher()
    assert watch.push(film(2, (EMPTY, 100), (SPOTS[1], 500))).label == 1
    watch.reset()
    assert watch.push(film(3, (SPOTS[1], 5000), (EMPTY, 1000))) is None
    assert watch.push(film(4, (SPOTS[0], 500))).label == 0


def test_push_drops_no_frame_and_no_decision():
    frames, watch, pushed = film(6, *[(EMPTY, 400), (SPOTS[0], 400), (EMPTY, 400), (SPOTS[1], 400)] * 2), watcher(), []
    for piece in np.split(frames, [1700, 2010, 2020, 2030, 3100]):
        if (decision := watch.push(piece)) is not None:
            pushed.append(decision)
            watch.reset()
    assert pushed == watcher().watch(frames)
    assert len(pushed) == 4


def test_its_memory_does_not_grow():
    watch, frames = watcher(), film(5, (EMPTY, 5000), (SPOTS[0], 5000))
    watch.watch(frames)
    tracemalloc.start()
    try:
        assert sum(len(watch.watch(frames)) for _ in range(100)) == 100
        assert tracemalloc.get_traced_memory()[1] < 500_000  # Under a byte for two frames, at its peak.
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Watcher(Classifier.from_templates(SPOTS), background=0), "above zero"),
        (lambda: Watcher(Classifier.from_templates(SPOTS), background=np.nan), "missing value"),
        (lambda: Watcher(Classifier.from_templates(SPOTS), background=np.ones((2, 2))), "one number or a picture"),
        (lambda: Watcher(Classifier.from_templates(SPOTS), background=SPOTS[0]), "cannot be told from the background"),
        (lambda: Watcher(Search(SPOTS, target=1, grid=(1, 1)), background=1), "no other test"),
        (lambda: watcher(0), "false alarms"),
        (lambda: watcher(active=True), "not active"),
    ],
)
def test_a_bad_watcher_is_named(make, message):
    with pytest.raises(InputError, match=message):
        make()
