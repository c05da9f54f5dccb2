import json

import msgspec
import numpy as np
import psutil
import pytest
import zmq
from scipy.special import log_softmax
from support.emulated import emulate

import photonpipe
from photonpipe import Classifier, Search, Watcher
from photonpipe.errors import InputError
from photonpipe.pipeline.records import Observer
from photonpipe.sources.block import Block
from photonpipe.view import feed
from photonpipe.view.messages import Trace
from photonpipe.view.tracing import sample_photons

RATES = np.random.default_rng(0).uniform(0.002, 0.02, (3, 6, 6))
DECIDERS = {
    "network": (lambda: Classifier("mnist"), {}),
    "templates": (lambda: Classifier.from_templates(RATES), {"rates": RATES}),
    "active": (lambda: Classifier.from_templates(RATES, active=True), {"rates": RATES}),
    "search": (lambda: Search(RATES, target=0, grid=(1, 2)), {"rates": np.concatenate([RATES[:2], RATES[1:]], 2)}),
    "watcher": (
        lambda: Watcher(Classifier.from_templates(RATES), background=1e-4),
        {"rates": RATES, "trigger": "none", "dark_rate_hz": 10, "blank_frames": 300, "show_frames": 900},
    ),
}


class Listener(Observer):
    """Subscribes to a feed, and keeps all that it sends."""

    def __init__(self, socket):
        self.socket, self.messages = socket, {b"scene": [], b"trace": [], b"status": []}

    def block(self, block):
        while self.socket.poll(0):
            self._receive()

    def until_ended(self):
        while not (self.messages[b"status"] and json.loads(self.messages[b"status"][-1])["ended"]):
            self._receive()

    def _receive(self):
        topic, text = self.socket.recv_multipart()
        self.messages[topic].append(text)


@pytest.fixture
def endpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return "ipc://feed"


@pytest.fixture
def listener(endpoint, monkeypatch):
    """With it, the feed speaks at every block, drops nothing, and traces every trial."""
    for name, value in ("_STATUS_PERIOD_S", 0), ("_TRACE_PERIOD_S", 0), ("_QUEUED_MESSAGES", 0):
        monkeypatch.setattr(feed, name, value)
    monkeypatch.setattr(feed, "_JOIN_MS", 20_000)
    with zmq.Context() as context, context.socket(zmq.SUB) as socket:
        socket.linger, socket.rcvhwm, socket.rcvtimeo, socket.reconnect_ivl = 0, 0, 20_000, 5
        socket.subscribe(b"")
        socket.connect(endpoint)
        yield Listener(socket)


def decide(decider, options, trials=12, **more):
    with photonpipe.open("emulator", **options) as source:
        return list(photonpipe.run(source, decider, trials=trials, **more))


def finished_traces(listener):
    traces = map(json.loads, listener.messages[b"trace"])
    return [trace for trace in traces if trace["outcome"]]


@pytest.mark.parametrize("kind", DECIDERS)
def test_watching_changes_no_decision(kind, listener, endpoint):
    build, options = DECIDERS[kind]
    watched = decide(build(), options, view=endpoint, observers=[listener])
    assert watched == decide(build(), options)
    listener.until_ended()
    traces = finished_traces(listener)
    assert [(trace["number"], trace["outcome"]["trial"]) for trace in traces] == [(n, n) for n in range(12)]


def test_a_trace_holds_the_trials_photons_and_their_posteriors(listener, endpoint):
    (decision,) = decide(Classifier.from_templates(RATES, error=1e-4), {"rates": RATES}, 1, view=endpoint)
    listener.until_ended()
    steps = msgspec.json.decode(listener.messages[b"trace"][-1], type=Trace).steps
    frames = emulate(decision.frames, rates=RATES).reshape(decision.frames, -1)
    fires = -np.expm1(-RATES.reshape(3, -1))
    assert len(steps) > 20
    assert (steps[-1].frames, steps[-1].photons) == (decision.frames, decision.photons)
    picture = np.zeros(36)
    for step in steps:
        counts = frames[: step.frames].sum(0)
        np.add.at(picture, np.frombuffer(step.arrived.pixels, "<u4"), 1)
        np.testing.assert_array_equal(picture, counts)
        expected = log_softmax(np.log(fires) @ counts + np.log1p(-fires) @ (step.frames - counts))
        np.testing.assert_allclose(step.log_posteriors, expected[step.classes], atol=1e-3)
        odds = step.log_posteriors[0] - np.logaddexp.reduce(step.log_posteriors[1:])
        assert (odds > step.threshold) == (step is steps[-1])


def test_a_trace_counts_only_the_photons_in_the_region(listener, endpoint):
    wide = np.concatenate([RATES, RATES], 2)
    (decision,) = decide(Classifier.from_templates(RATES), {"rates": wide}, 1, view=endpoint, roi="0,6,6,6")
    listener.until_ended()
    assert finished_traces(listener)[0]["steps"][-1]["photons"] == decision.photons


def test_the_totals_count_truncated_trials_apart(listener, endpoint):
    decisions = decide(
        Classifier.from_templates(RATES, error=0.3), {"rates": RATES, "trial_frames": 12}, 90, view=endpoint
    )
    listener.until_ended()
    status = json.loads(listener.messages[b"status"][-1])
    ended = [(trial, decision) for trial, decision in enumerate(decisions) if not decision.truncated]
    expected = {
        "trials": len(ended),
        "truncated": 90 - len(ended),
        "wrong": sum(decision.label != trial % 3 for trial, decision in ended),
        "frames": sum(decision.frames for _, decision in ended),
        "photons": sum(decision.photons for _, decision in ended),
    }
    assert min(expected.values()) > 0
    assert {name: status["totals"][name] for name in expected} == expected
    assert [outcome["trial"] for outcome in status["latest"]] == list(range(80, 90))


def test_a_viewer_that_never_reads_holds_up_nothing(endpoint, monkeypatch):
    monkeypatch.setattr(feed, "_STATUS_PERIOD_S", 0)
    monkeypatch.setattr(feed, "_JOIN_MS", 20_000)
    with zmq.Context() as context, context.socket(zmq.SUB) as frozen:
        frozen.linger, frozen.rcvhwm, frozen.reconnect_ivl = 0, 1, 5
        frozen.subscribe(b"status")
        frozen.connect(endpoint)
        assert len(decide(Classifier.from_templates(RATES), {"rates": RATES}, 1000, view=endpoint)) == 1000
        kept = 0
        while frozen.poll(100):
            kept += len(frozen.recv_multipart()) == 2
    assert 0 < kept < 500


def test_a_sample_of_photons_is_bounded_and_keeps_to_no_column():
    pixels = np.arange(64 * 64, dtype=np.uint32)
    block = Block(0, 0, np.array([0, len(pixels)], np.uint32), pixels, (pixels % 7).astype(np.uint16))
    sample = sample_photons([block, block], 512, phase=3)
    picked = np.frombuffer(sample.pixels, "<u4")
    assert 256 <= len(picked) <= 512
    assert len(set(picked % 64)) == 64
    np.testing.assert_array_equal(np.frombuffer(sample.counts, "<u4"), picked % 7)


def test_a_feed_is_refused_off_loopback():
    with pytest.raises(InputError, match="stays on this machine"):
        feed.ViewFeed("tcp://0.0.0.0:*")


def test_a_second_run_leaves_no_more_processes_or_sockets(capsys):
    def left():
        decide(Classifier.from_templates(RATES), {"rates": RATES}, 2, view=True)
        return {child.pid for child in psutil.Process().children()}, psutil.Process().num_fds()

    children = {child.pid for child in psutil.Process().children()}
    first, second = left(), left()
    assert first[0] | second[0] <= children
    assert second[1] <= first[1]
    assert capsys.readouterr().err.count("Live view: http://127.0.0.1:") == 2
