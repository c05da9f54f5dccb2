import numpy as np
import pytest
from scipy import ndimage, stats
from support.shapes import NAMES, shapes

from photonpipe.training.examples import Images, Recorded
from photonpipe.training.light import count_photons, warp


def test_warp_agrees_with_scipy():
    image, affine = shapes(1, colour=True)[0][0], np.array([[0.9, 0.2, 1.3], [-0.1, 1.1, -0.6]])
    brightness, centre = np.empty(image.shape, np.float32), np.array([4.5, 5.5])
    warp(image, affine, brightness)
    offset = centre - affine[:, :2] @ centre + affine[:, 2]
    for channel in range(3):
        expected = ndimage.affine_transform(image[..., channel] / 255, affine[:, :2], offset, order=1, mode="nearest")
        assert brightness[..., channel] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("mean", "saturation", "law"),
    [
        (0.05, 0.0, stats.poisson(0.05)),
        (3.0, 0.0, stats.poisson(3)),
        (40.0, 0.0, stats.poisson(40)),
        (6.0, 1.5, stats.binom(4, 1 - np.exp(-1.5))),
    ],
)
def test_counts_follow_their_law(mean, saturation, law):
    counts = np.empty(40_000, np.float32)
    count_photons(np.ones(len(counts), np.float32), mean * len(counts), saturation, np.random.default_rng(0), counts)
    values = np.arange(100)
    assert (counts[:, None] <= values).mean(axis=0) == pytest.approx(law.cdf(values), abs=0.008)


def test_a_trial_has_the_image_s_rates_from_its_first_photons_on():
    images, labels = shapes(3)
    examples = Images(images=images, labels=labels, class_names=NAMES, shape=images.shape[1:], dark_share=0.1)
    counts = np.bincount(examples.arrivals(1, 200_000, np.random.default_rng(0))[:20_000])
    rates = 0.1 + 0.9 * images[1].ravel() / 255
    assert stats.chisquare(counts, rates / rates.sum() * 20_000).pvalue > 0.01


def test_an_empty_scene_is_flat():
    images, labels = shapes(3)
    examples = Images(images=images, labels=labels, class_names=NAMES, shape=images.shape[1:])
    mean = examples.counts(np.full(400, -1), np.full(400, 1200.0), 0.0, np.random.default_rng(0)).mean(axis=0)
    assert mean == pytest.approx(np.full(mean.shape, 10), rel=0.08)


def test_a_recorded_example_never_shows_a_photon_that_was_not_recorded():
    rng, trial = np.random.default_rng(0), np.array([0, 0, 0, 5, 5, 2], np.uint32)
    examples = Recorded(trials=[trial], labels=np.zeros(1, int), class_names=NAMES, shape=(2, 3, 1))
    counts = examples.counts(np.zeros(50, int), np.linspace(1, 20, 50), 0.0, rng).reshape(50, 6)
    assert counts.max(axis=0).tolist() == [3, 0, 1, 0, 0, 2]
    assert counts.sum(axis=1).min() < 3
