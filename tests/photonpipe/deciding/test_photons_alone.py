"""No decision may depend on how frames were cut into blocks, on the order of their events, or on being live."""

from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.emulated import emulate
from support.likelihoods import search_scenes, spot

import photonpipe
from photonpipe import Classifier, Search, Watcher
from photonpipe.sources.block import Block
from photonpipe.sources.events import dense_events, slice_block
from photonpipe.stream.client import open_stream
from photonpipe.stream.spawn import ServerProcess

BACKGROUND = 0.004
SHAPES = np.array([spot(6, 1), np.roll(spot(6, 1), 1, axis=1), spot(6, 2) / 2])
SPOTS = BACKGROUND + 0.05 * SHAPES
STREAM = {"trigger": "none", "blank_frames": 300, "blank_jitter_frames": 100, "show_frames": 600}
SPOT_STREAM = {"scenes": SHAPES, "labels": np.arange(3), "ppp_per_frame": 0.054, "dark_share": 0.004 / 0.054, **STREAM}
DIGIT_STREAM = STREAM | {"blank_frames": 600}
MIXES = [{"0": 1}, {"0": 1, "2": 3}]

CASES = {
    "templates": (lambda: Classifier.from_templates(SPOTS, brightness=(0.5, 2)), {"rates": SPOTS, "bit_depth": 3}),
    "costs": (lambda: Classifier.from_templates(SPOTS, costs=[[0, 1, 2], [9, 0, 1], [1, 1, 0]]), {"rates": SPOTS}),
    "active templates": (lambda: Classifier.from_templates(SPOTS, active=True), {"rates": SPOTS}),
    "search": (lambda: Search(SPOTS[:2], target=1, grid=(2, 2)), search_scenes(SPOTS, 2)),
    "mixes": (lambda: Search(SPOTS, target=1, grid=(2, 2), mixes=MIXES), search_scenes(SPOTS, 2)),
    "active search": (lambda: Search(SPOTS[:2], target=1, grid=(2, 2), active=True), search_scenes(SPOTS, 2)),
    "network search": (lambda: Search("mnist", target=3, grid=(1, 1)), {}),
    "active network search": (lambda: Search("mnist-fast", target=3, grid=(1, 2), active=True), {"width": 56}),
    "watcher": (lambda: Watcher(Classifier.from_templates(SPOTS), background=BACKGROUND), SPOT_STREAM),
    "network watcher": (lambda: Watcher(Classifier("mnist"), background=7.5e-5), DIGIT_STREAM),
}


def decide(decider, blocks):
    decider.attach(decider.sensor)
    decisions = []
    for block in blocks:
        start = 0
        while start < block.frames:
            start, decision = decider.advance(block, start)
            if decision is not None:
                decisions.append(decision)
                decider.reset()
    return [*decisions, decider.conclude()]


@cache
def in_one_block(case):
    make, options = CASES[case]
    decider, frames = make(), emulate(4000, **options)
    with photonpipe.open("emulator", **options) as source:
        decider.attach(source.sensor)
    block = Block(0, 0, *dense_events(frames.reshape(len(frames), -1)))
    return decider, block, decide(decider, [block])


@pytest.mark.parametrize("case", CASES)
@settings(max_examples=5)
@given(seed=st.integers(0, 1 << 30), cuts=st.sampled_from([3999, 300, 5]))
def test_blocks_and_the_order_of_events_change_nothing(case, seed, cuts):
    decider, whole, expected = in_one_block(case)
    random = np.random.default_rng(seed)
    order = np.argsort(np.repeat(np.arange(whole.frames), np.diff(whole.offsets)) + random.random(len(whole.pixels)))
    shuffled = Block(0, 0, whole.offsets, whole.pixels[order], None if whole.counts is None else whole.counts[order])
    edges = [0, *sorted(random.choice(range(1, 4000), cuts, replace=False).tolist()), 4000]
    assert decide(decider, [slice_block(shuffled, *span) for span in pairwise(edges)]) == expected
    assert len(expected) > 2


@pytest.mark.parametrize("case", CASES)
def test_a_replay_repeats_a_live_run(case, tmp_path):
    make, options = CASES[case]
    decider, raw = make(), tmp_path / "raw.h5"
    with photonpipe.open("emulator", paced=True, gate_delay_frames=5, **options) as source:
        live = list(photonpipe.run(source, decider, trials=6, record=raw))
    with photonpipe.open(raw) as source:
        assert list(photonpipe.run(source, decider, trials=6)) == live


def test_gates_cross_the_link_and_the_recording_keeps_them(tmp_path):
    np.save(tmp_path / "rates.npy", search_scenes(SPOTS, 2)["rates"][:2])
    search, raw = Search(SPOTS[:2], target=1, grid=(2, 2), active=True, error=1e-6), tmp_path / "raw.h5"
    with (
        ServerProcess("emulator", rates=str(tmp_path / "rates.npy"), frame_period_s=2e-4) as server,
        open_stream(server.endpoint()) as source,
    ):
        live = list(photonpipe.run(source, search, trials=6, record=raw))
    assert [decision.label for decision in live] == [0, 1] * 3
    assert sum(decision.dose for decision in live) < sum(144 * decision.frames for decision in live)
    with photonpipe.open(raw) as source:
        assert list(photonpipe.run(source, search)) == live
