"""The sparse runtime against stock ONNX Runtime on the accumulated counts."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import graphs
from support.emulated import emulate

from photonpipe import Classifier
from photonpipe.evidence.first_layer import split_first_layer
from photonpipe.evidence.network import Network
from photonpipe.model.file import load_model

ENDLESS = 1 << 40
CONV = """
    maps = Conv<{}>(counts, w1, b1)
    hidden = Relu(maps)
    flat = Flatten(hidden)
    scores = MatMul(flat, w2)
    fast = LogSoftmax(scores)
"""
OTHER_DENSE_GRAPHS = {
    "shifted, two hidden layers": (
        """flat = Flatten(counts) sums = MatMul(flat, w1) drift = Mul(exposure, b1) centred = Sub(sums, drift)
        scaled = Mul(b2, centred) h1 = Relu(scaled) z2 = Gemm<alpha = 0.5, beta = 2.0>(h1, w2, b3) h2 = Relu(z2)
        scores = MatMul(h2, w3) fast = LogSoftmax(scores)""",
        {"w1": (30, 40), "b1": (40,), "b2": (40,), "w2": (40, 17), "b3": (17,), "w3": (17, 4)},
        True,
    ),
    "one layer": ("flat = Flatten(counts) z = MatMul(flat, w1) fast = LogSoftmax(z)", {"w1": (30, 4)}, True),
    "tanh": (
        "flat = Flatten(counts) z = MatMul(flat, w1) h = Tanh(z) s = MatMul(h, w2) fast = LogSoftmax(s)",
        {"w1": (30, 9), "w2": (9, 4)},
        False,
    ),
    "a skip round the first layer": (
        "flat = Flatten(counts) z = MatMul(flat, w1) y = MatMul(flat, w2) s = Mul(z, y) fast = LogSoftmax(s)",
        {"w1": (30, 4), "w2": (30, 4)},
        False,
    ),
    "a root before any layer": (
        "root = Sqrt(counts) flat = Flatten(root) s = MatMul(flat, w1) fast = LogSoftmax(s)",
        {"w1": (30, 4)},
        False,
    ),
}


def assert_follows_stock_runtime(model, frames, every=1, output="fast", **options):
    classifier, stock = Classifier(model, exposure_frames=ENDLESS, **options), graphs.stock_runtime(model)
    counts = np.zeros(frames.shape[1:], np.int64)
    for start in range(0, len(frames), every):
        piece = frames[start : start + every]
        assert classifier.push(piece) is None
        counts += piece.sum(axis=0, dtype=np.int64)
        seen = start + len(piece)
        clocks = {"photons": counts.sum(), "frames": seen, "ppp": seen * options.get("ppp_per_frame", 0)}
        expected = stock(counts, clocks[model.metadata.clock], output)
        np.testing.assert_allclose(classifier.log_posteriors(output), expected, rtol=0, atol=1e-3)


def poisson(rate, *shape):
    return np.random.default_rng(1).poisson(rate, shape)


@pytest.mark.parametrize("clock", ["photons", "frames", "ppp"])
def test_a_dense_head_at_every_frame(clock):
    model = graphs.model(clock=clock)
    assert len(Network(model, 1.0).state.head.scales) > 0
    assert_follows_stock_runtime(model, poisson(0.05, 100, 6, 5), ppp_per_frame=0.25)


@pytest.mark.parametrize("name", OTHER_DENSE_GRAPHS)
def test_other_dense_graphs(name):
    body, weights, has_head = OTHER_DENSE_GRAPHS[name]
    model = graphs.model(body, weights, spread=0.2)
    assert (len(Network(model, 1.0).state.head.scales) > 0) == has_head
    assert_follows_stock_runtime(model, poisson(0.05, 60, 6, 5))


def test_colour_frames_have_their_channels_last():
    assert_follows_stock_runtime(graphs.model(shape=(4, 5, 3)), poisson(0.05, 50, 4, 5, 3))


@given(
    taps=st.tuples(st.integers(1, 3), st.integers(1, 4)),
    strides=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    dilations=st.tuples(st.integers(1, 2), st.integers(1, 2)),
    pads=st.tuples(*[st.integers(0, 2)] * 4),
    channels=st.sampled_from([1, 3]),
)
def test_any_plain_convolution_is_sparse(taps, strides, dilations, pads, channels):
    sides = [
        (size + pads[axis] + pads[axis + 2] - dilations[axis] * (taps[axis] - 1) - 1) // strides[axis] + 1
        for axis, size in enumerate((7, 8))
    ]
    body = CONV.format(f"strides = {list(strides)}, dilations = {list(dilations)}, pads = {list(pads)}")
    weights = {"w1": (5, channels, *taps), "b1": (5,), "w2": (5 * sides[0] * sides[1], 4)}
    model = graphs.model(body, weights, (7, 8, channels), spread=0.2)
    assert split_first_layer(model).shape == (1, *sides, 5)
    assert_follows_stock_runtime(model, poisson(0.1, 12, 7, 8, channels), every=4)


@pytest.mark.parametrize(
    ("option", "group_channels"), [('auto_pad = "SAME_UPPER"', 2), ("group = 2, pads = [1,1,1,1]", 1)]
)
def test_other_convolutions_still_run(option, group_channels):
    weights = {"w1": (4, group_channels, 3, 3), "b1": (4,), "w2": (4 * 30, 4)}
    model = graphs.model(CONV.format(option), weights, (6, 5, 2), spread=0.2)
    assert_follows_stock_runtime(model, poisson(0.1, 10, 6, 5, 2))


@pytest.mark.parametrize(("name", "output"), [("mnist-fast", "fast"), ("mnist", "fast"), ("mnist", "confirm")])
def test_shipped_models_at_every_frame(name, output):
    assert_follows_stock_runtime(load_model(name), emulate(300)[..., 0], output=output)


def test_a_million_frames_leave_no_drift():
    """The light is so dim that the sums are updated photon by photon throughout, and the head's tables run out."""
    model, random = load_model("mnist-fast"), np.random.default_rng(0)
    rates = emulate(4000).sum(axis=0).ravel() + 0.1
    classifier, stock = Classifier(model, exposure_frames=ENDLESS), graphs.stock_runtime(model)
    counts = np.zeros(784, np.int64)
    for _ in range(5000):
        frames = np.zeros((200, 784), bool)
        frames[random.choice(200, 6, replace=False), random.choice(784, 6, p=rates / rates.sum())] = True
        classifier.push(frames.reshape(-1, 28, 28))
        counts += frames.sum(axis=0)
        expected = stock(counts.reshape(28, 28), counts.sum())
        np.testing.assert_allclose(classifier.log_posteriors(), expected, rtol=0, atol=1e-3)
