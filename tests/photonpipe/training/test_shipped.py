import numpy as np
import pytest
from PIL import Image
from scipy.stats import binom

import photonpipe
from photonpipe.errors import ModelError
from photonpipe.inputs.scenes import load_scenes
from photonpipe.model.file import load_model, model_path
from photonpipe.sources.block import Block
from photonpipe.training.examples import Images
from photonpipe.training.trials import dim_frames, draw_trials, mistakes

CONDITIONS = [
    {"ppp_per_frame": 0.05},
    {"dark_share": 0.01},
    {"dark_share": 0.1},
    {"dead_share": 0.05},
    {"ppp_per_frame": 1},
]


def decide(classifier, trials, **sensor):
    with photonpipe.open("emulator", **sensor) as source:
        decisions = list(photonpipe.run(source, classifier, trials=trials))
    return np.array([each.label for each in decisions]), np.array([each.frames for each in decisions])


@pytest.fixture(scope="module")
def digits(shared):
    return load_scenes(shared / "data/mnist")


@pytest.fixture(scope="module")
def mnist():
    return photonpipe.Classifier("mnist", error=0.01)


@pytest.mark.parametrize(("name", "error"), [("mnist", 0.01), ("mnist-fast", 0.02), ("cifar10", 0.2)])
def test_a_shipped_model_is_small_and_complete(name, error):
    metadata = load_model(name).metadata
    assert model_path(name).stat().st_size < 3_000_000
    assert (metadata.default_error, metadata.clock, len(metadata.labels)) == (error, "photons", 10)
    assert all([metadata.fixed, metadata.held_out_trials, metadata.roughness, metadata.notes["credit"]])
    with pytest.raises(ModelError, match="The least that it can is"):
        photonpipe.Classifier(name, error=0.001)


@pytest.mark.parametrize(("name", "error", "most_ppp"), [("mnist", 0.01, 0.65), ("mnist-fast", 0.02, 0.62)])
def test_the_test_digits_take_little_light(name, error, most_ppp, digits):
    labels, frames = decide(name, 10_000, scenes=digits.images)
    assert (labels != digits.labels).mean() <= error
    assert 0.0025 * frames.mean() <= most_ppp


@pytest.mark.parametrize("sensor", CONDITIONS, ids=str)
def test_the_promise_holds_on_other_sensors(sensor, digits):
    labels, _ = decide(photonpipe.Classifier("mnist", error=0.05), 2000, scenes=digits.images, **sensor)
    assert binom.sf((labels != digits.labels[:2000]).sum() - 1, 2000, 0.05) > 0.05


@pytest.mark.parametrize("brightness", [0, 255])
def test_a_capped_lens_or_a_blank_field_is_nothing_there(brightness, mnist):
    labels, _ = decide(mnist, 1000, scenes=np.full((1, 28, 28), brightness, np.uint8))
    assert labels.tolist().count(None) >= 990


def test_no_photons_at_all_are_nothing_there(mnist):
    mnist.reset()
    darkness = np.zeros((10_000, 28, 28), bool)
    decision = next(filter(None, (mnist.push(darkness) for _ in range(100))))
    assert (decision.label, decision.forced) == (None, True)


def test_cifar10_keeps_its_promise_on_the_first_test_images(shared):
    sheet = np.asarray(Image.open(shared / "data/cifar10/sheet5.webp").convert("RGB"))
    images = sheet[:64].reshape(2, 32, 100, 32, 3).swapaxes(1, 2).reshape(-1, 32, 32, 3)
    labels, frames = decide("cifar10", 200, scenes=images, ppp_per_frame=0.2, bit_depth=8)
    errors = (labels != np.load(shared / "data/cifar10/labels.npy")[50_000:50_200]).sum()
    assert binom.sf(errors - 1, 200, 0.2) > 0.05
    assert 0.2 * frames.mean() < 20


def test_certifying_counts_the_mistakes_that_a_plain_classifier_makes(digits):
    examples = Images(images=digits.images, labels=digits.labels, class_names=digits.names, shape=(28, 28, 1))
    trials = list(draw_trials(examples, np.arange(150), 30_000, np.random.default_rng(0)))
    plain, expected = photonpipe.Classifier("mnist"), []
    for truth, pixels in trials:
        block = Block(0, 0, dim_frames(len(pixels)), pixels)
        for member in plain.model.metadata.family:
            plain.retune(member)
            expected.append(plain.advance(block, 0)[1].label != truth)
    assert any(expected)
    assert mistakes(plain.model, trials).ravel().tolist() == expected
