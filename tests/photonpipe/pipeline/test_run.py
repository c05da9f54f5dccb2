"""The loop: the same decisions by any route, and every frame accounted for."""

import os
import threading
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.emulated import read_trial
from support.serving import children, serving

import photonpipe
from photonpipe.errors import InputError, SourceError, StorageError
from photonpipe.pipeline.records import Observer
from photonpipe.sources.block import Block, Sensor
from photonpipe.sources.events import dense_events
from photonpipe.sources.source import Source


@pytest.fixture(scope="module")
def classifier():
    return photonpipe.Classifier("mnist")


class Rows(Observer):
    def __init__(self):
        self.trials = []

    def trial(self, trial):
        self.trials.append(trial)

    def close(self, account, *, hurry):
        self.account = account


class Scripted(Source):
    sensor = Sensor(name="script", height=28, width=28)

    def __init__(self, *blocks):
        self.blocks = list(blocks)

    def read(self, timeout_s):
        if not self.blocks:
            raise EOFError
        return self.blocks.pop(0)

    def control(self, message):
        pass

    def close(self):
        pass


def dark(trial, first_frame, frames, **fields):
    return Block(trial, first_frame, *dense_events(np.zeros((frames, 784), bool)), exposure_s=1e-5, **fields)


@settings(max_examples=6)
@given(seed=st.integers(0, 1000), block_frames=st.integers(1, 700), paced=st.booleans())
def test_pushed_live_and_replayed_runs_decide_alike(classifier, tmp_path_factory, seed, block_frames, paced):
    with photonpipe.open("emulator", seed=seed) as source:
        pushed = []
        for _ in range(8):
            classifier.reset()
            pushed.append(classifier.push(read_trial(source, 20_000)))
    raw = tmp_path_factory.mktemp("run") / "raw.h5"
    options = {"seed": seed, "block_frames": block_frames, "paced": paced, "fifo_frames": 1 << 20}
    with serving(lambda: photonpipe.open("emulator", **options)) as server, photonpipe.open(server.endpoint) as source:
        assert list(photonpipe.run(source, classifier, trials=8, record=raw)) == pushed
    with photonpipe.open(raw) as source:
        assert list(photonpipe.run(source, classifier)) == pushed


def test_held_frames_let_a_replay_be_stricter(tmp_path):
    def decide(name, error, **options):
        with photonpipe.open(name) as source:
            return list(photonpipe.run(source, "mnist-fast", error=error, trials=30, **options))

    lax = decide("emulator", 0.1, record=tmp_path / "raw.h5", hold_frames=150)
    for live, replayed, first in zip(decide("emulator", 0.02), decide(tmp_path / "raw.h5", 0.02), lax, strict=True):
        assert replayed == live if live.frames <= first.frames + 150 else replayed.truncated or replayed == live


def test_ten_times_too_many_frames_are_lost_and_counted(classifier, tmp_path):
    """A block of at most the FIFO's 100 frames is read each 10 ms, in which the sensor takes 1,000."""

    class Slow(Rows):
        def block(self, block):
            time.sleep(0.01)

    rows, camera = Slow(), lambda: photonpipe.open("emulator", paced=True, fifo_frames=100)
    with serving(camera) as server, photonpipe.open(server.endpoint) as source:
        decisions = list(photonpipe.run(source, classifier, trials=15, out=tmp_path / "run.h5", observers=[rows]))
    run = photonpipe.load_run(tmp_path / "run.h5")
    trials, account = run.trials, rows.account
    assert account.lost > account.used == sum(decision.frames for decision in decisions)
    for stage in run.account.values():
        assert stage.sent == stage.used + stage.discarded + stage.lost == account.sent
    exposed = trials["frames"] + trials["overshoot"] + trials["lost_frames"]
    assert np.diff(trials["first_frame"], append=account.sent).tolist() == exposed.tolist()
    assert trials["gap"].any()
    np.testing.assert_allclose(trials["exposure_s"], trials["frames"] * 1e-5)


def test_a_gap_is_not_darkness_and_a_short_trial_is_truncated(classifier):
    rows = Rows()
    source = Scripted(dark(0, 0, 5), dark(0, 12, 3, lost=7, last=True), dark(1, 15, 0, last=True))
    assert [decision.truncated for decision in photonpipe.run(source, classifier, observers=[rows])] == [True, True]
    assert [(row.frames, row.lost_frames, row.gap) for row in rows.trials] == [(8, 7, True), (0, 0, False)]
    assert rows.trials[0].exposure_s == pytest.approx(8e-5)


@pytest.mark.parametrize("stray", [dark(0, 3, 5), dark(0, 6, 5), dark(1, 5, 5)])
def test_frames_out_of_place_never_enter_a_decision(classifier, stray):
    rows = Rows()
    with pytest.raises(SourceError, match="frame 5 of trial 0 was due"):
        list(photonpipe.run(Scripted(dark(0, 0, 5), stray), classifier, observers=[rows]))
    assert [row.frames for row in rows.trials] == [5]


def test_a_pixel_outside_the_sensor_reaches_no_kernel(classifier):
    block = Block(0, 0, np.array([0, 1], np.uint32), np.array([784], np.uint32))
    with pytest.raises(SourceError, match="outside the sensor"):
        list(photonpipe.run(Scripted(block), classifier))


def test_the_callback_comes_before_the_trial_has_ended(classifier):
    rows, called = Rows(), []
    with photonpipe.open("emulator") as source:
        options = {"observers": [rows], "on_decision": lambda decision: called.append((decision, len(rows.trials)))}
        decisions = list(photonpipe.run(source, classifier, trials=3, **options))
    assert called == [(decision, index) for index, decision in enumerate(decisions)]


def test_a_cell_run_twice_leaves_nothing_behind(classifier, tmp_path):
    def cell():
        with photonpipe.open(server.endpoint) as source:
            for _ in photonpipe.run(source, classifier, out=tmp_path / "run.h5", overwrite=True):
                break
        return len(os.listdir("/proc/self/fd")), threading.active_count(), children(os.getpid())  # noqa: PTH208

    with serving() as server:
        first, second = cell(), cell()
    assert second[0] <= first[0] + 1 and second[1:] == first[1:]  # The server's end of the link closes a little later.
    assert len(photonpipe.load_run(tmp_path / "run.h5")) == 1


def test_mistakes_are_refused_before_any_exposure(classifier, tmp_path):
    source, precious = Scripted(dark(0, 0, 5)), tmp_path / "precious.h5"
    precious.write_text("data")
    with pytest.raises(StorageError, match="exists"):
        photonpipe.run(source, classifier, out=precious)
    with pytest.raises(InputError, match="both"):
        photonpipe.run(source, classifier, out=precious, record=precious, overwrite=True)
    with pytest.raises(InputError, match="its own error rate"):
        photonpipe.run(source, classifier, error=0.05)
    with pytest.raises(InputError, match="not an open source"):
        photonpipe.run("emulator", classifier)
    assert (len(source.blocks), precious.read_text()) == (1, "data")


def test_a_stream_with_no_trigger_starts_each_test_at_the_next_frame(classifier):
    rows = Rows()
    options = {"trigger": "none", "blank_frames": 0, "blank_jitter_frames": 0, "trial_frames": 3000}
    with photonpipe.open("emulator", **options) as source:
        decisions = list(photonpipe.run(source, classifier, observers=[rows]))
    assert len(decisions) > 3 and sum(decision.frames for decision in decisions) == rows.account.used == 3000
