"""The run's end of the live view: a few messages a second, on a channel that drops them before it waits."""

import os
from collections import deque
from contextlib import ExitStack
from time import monotonic

import msgspec
import numpy as np
import zmq

from ..deciding.decision import Decision
from ..errors import InputError
from ..pipeline.records import ENDLESS, Account, Observer, Setup, Trial
from ..sources.block import UNKNOWN, Block
from ..stream.endpoints import bind, is_local
from .messages import Outcome, Scene, Status, Totals, Trace
from .process import PageProcess
from .tracing import Tracer, sample_photons

_STATUS_PERIOD_S = 0.2
_SCENE_PERIOD_S = 1.0
_TRACE_PERIOD_S = 4.0
_MAX_STATUS_BLOCKS = 512
_MAX_STATUS_EVENTS = 1 << 16
_MAX_BAD_PIXELS = 1 << 16
_QUEUED_MESSAGES = 8
_JOIN_MS, _OWN_PAGE_JOIN_MS = 250, 2000


class ViewFeed(Observer):
    """Publishes a run at a loopback `endpoint`, or on any free port. With `page`, it also serves the page.

    The loop calls this `advance` in place of the decider's, so that a trial can be traced now and then.
    """

    def __init__(self, endpoint: str | None = None, *, page: bool = True) -> None:
        self.endpoint = endpoint or "tcp://127.0.0.1:*"
        if not is_local(self.endpoint):
            raise InputError(f"{endpoint}: a view feed stays on this machine. Write it as tcp://127.0.0.1:PORT.")
        self._serves_page = page
        self._run = os.urandom(8).hex()
        self._totals = Totals()
        self._latest: deque[Trial] = deque(maxlen=10)
        self._latencies_s: deque[float] = deque(maxlen=500)
        self._blocks: list[Block] = []
        self._room_events = _MAX_STATUS_EVENTS
        self._statuses = 0
        self._next_status_s = self._next_scene_s = 0.0
        self._tracer: Tracer | None = None

    def start(self, setup: Setup) -> None:
        self._decider, self._active = setup.decider, bool(setup.decider.describe().get("active"))
        self._scene = msgspec.json.encode(_scene(setup, self._run))
        with ExitStack() as resources:
            self._socket = resources.enter_context(resources.enter_context(zmq.Context()).socket(zmq.XPUB))
            self._socket.sndhwm, self._socket.linger, self._socket.maxmsgsize = _QUEUED_MESSAGES, 200, 1024
            self.endpoint = bind(self._socket, self.endpoint)
            self._page = PageProcess(self.endpoint) if self._serves_page else None
            self._resources = resources.pop_all()
        self._socket.poll(
            _OWN_PAGE_JOIN_MS if self._page else _JOIN_MS
        )  # A viewer that is waiting subscribes in this time.
        self._start_s = monotonic()
        self._begin_trace(0)

    def advance(self, block: Block, start: int) -> tuple[int, Decision | None]:
        """As `Decider.advance`."""
        return (self._tracer or self._decider).advance(block, start)

    def block(self, block: Block) -> None:
        if block.lost:
            self._totals.lost_frames += block.lost
        if self._room_events > 0 and (events := len(block.pixels)):
            self._blocks.append(block)
            self._room_events -= max(events, _MAX_STATUS_EVENTS // _MAX_STATUS_BLOCKS)
        if monotonic() >= self._next_status_s:
            self._totals.sent_frames = block.end_frame
            self._publish(ended=False)

    def trial(self, trial: Trial) -> None:
        totals = self._totals
        self._latest.append(trial)
        if self._tracer:
            self._tracer.finish()
            self._send_trace(self._tracer, trial)
            self._tracer = None
        if monotonic() >= self._trace_began_s + _TRACE_PERIOD_S:
            self._begin_trace(trial.trial + 1)
        if trial.truncated:
            totals.truncated += 1
            return
        totals.trials += 1
        totals.frames += trial.frames
        totals.photons += trial.photons
        totals.exposure_s += trial.exposure_s
        totals.exposure_ppp += trial.exposure_ppp
        if trial.truth != UNKNOWN:
            totals.labelled += 1
            totals.wrong += trial.label != trial.truth
        self._latencies_s.append(trial.latency_s)

    def close(self, account: Account, *, hurry: bool) -> None:
        self._totals.sent_frames, self._totals.lost_frames = account.sent, account.lost
        try:
            with self._resources:
                self._publish(ended=True)
        finally:
            if self._page:
                self._page.close()

    def _begin_trace(self, number: int) -> None:
        self._tracer = Tracer(self._decider, number, active=self._active)
        self._trace_began_s = monotonic()
        self._steps_sent = 0

    def _send_trace(self, tracer: Tracer, trial: Trial | None) -> None:
        self._steps_sent = len(tracer.steps)
        trace = Trace(self._run, tracer.number, tracer.steps, _outcome(trial) if trial else None)
        self._socket.send_multipart((b"trace", msgspec.json.encode(trace)))

    def _publish(self, *, ended: bool) -> None:
        now_s = monotonic()
        self._next_status_s = now_s + _STATUS_PERIOD_S
        if ended or now_s >= self._next_scene_s:  # Again and again, for viewers that join late.
            self._next_scene_s = now_s + _SCENE_PERIOD_S
            self._socket.send_multipart((b"scene", self._scene))
        slow = now_s >= self._trace_began_s + _STATUS_PERIOD_S
        if self._tracer and slow and len(self._tracer.steps) > self._steps_sent:
            self._send_trace(self._tracer, None)
        self._statuses += 1
        status = Status(
            run=self._run,
            elapsed_s=now_s - self._start_s,
            ended=ended,
            totals=self._totals,
            latest=[_outcome(trial) for trial in self._latest],
            latencies_s=list(self._latencies_s),
            arrived=sample_photons(self._blocks, _MAX_STATUS_EVENTS, self._statuses),
        )
        self._socket.send_multipart((b"status", msgspec.json.encode(status)))
        self._blocks.clear()
        self._room_events = _MAX_STATUS_EVENTS


def _outcome(trial: Trial) -> Outcome:
    return msgspec.convert(trial, Outcome, from_attributes=True)


def _scene(setup: Setup, run: str) -> Scene:
    bad = np.flatnonzero(setup.pixel_map.response == 0)
    description = setup.decider.describe()
    return Scene(
        run=run,
        sensor=setup.sensor.name,
        shape=setup.sensor.shape,
        frame_period_s=setup.sensor.frame_period_s,
        roi=setup.pixel_map.roi,
        bad_pixels=bad[:_MAX_BAD_PIXELS].astype("<u4").tobytes(),
        bad_pixel_count=len(bad),
        labels=setup.decider.labels,
        model=str(description.get("model", description["kind"])),
        error=description["error"],
        trials=None if setup.trials == ENDLESS else setup.trials,
    )
