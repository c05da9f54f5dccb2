"""Serving a source to one client at a time."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Self

import msgspec
import zmq

from ..errors import InputError, PhotonpipeError, SourceError
from ..limits import MAX_PIXELS
from ..sources.block import Block, no_frames
from ..sources.events import check_block
from ..sources.source import Gate, Source, Start, Stop
from . import endpoints, wire
from .keys import Key
from .sockets import has_message, receive, send_to

_logger = logging.getLogger("photonpipe")
_MAX_CREDITS = 64
_READ_TIMEOUT_S = 0.002
_PROBE_AFTER_S = 4 * wire.KEEP_ALIVE_S


@dataclass
class _Run:
    peer: bytes
    number: int
    heard_s: float
    probed_s: float = 0.0
    credits: int = 0
    trial: int = 0
    """The trial that the source's next block belongs to."""
    limit: int = 0
    """No trial from this one on is begun."""


class Server:
    """Each run gets the source afresh, and the source is closed when its client leaves, dies or falls silent."""

    def __init__(
        self,
        open_source: Callable[[], Source],
        endpoint: str = wire.DEFAULT_ENDPOINT,
        *,
        key: Key | None = None,
        open_to_all: bool = False,
        timeout_s: float = wire.TIMEOUT_S,
    ) -> None:
        if "://" in endpoint and not (endpoints.is_local(endpoint) or key or open_to_all):
            raise InputError(
                f"{endpoint}: other machines could take the frames and control the sensor. "
                "Make a key with `photonpipe keygen` and pass --key, or pass --open."
            )
        self._open_source, self._timeout_s = open_source, timeout_s
        self._run: _Run | None = None
        self._source: Source | None = None
        self.runs_ended = 0
        with ExitStack() as resources:
            self._socket = resources.enter_context(zmq.Context()).socket(zmq.ROUTER)
            if key is not None:
                resources.callback(key.lock(self._socket).stop)
            resources.callback(self._socket.close, linger=200)
            self._socket.router_mandatory = True
            self._socket.maxmsgsize = MAX_PIXELS // 8 + 1024
            self._socket.rcvhwm = 2 * _MAX_CREDITS
            self.endpoint = endpoints.bind(self._socket, endpoint)
            resources.callback(self._end_run, "the server was stopped.")
            check_block(Block(0, 0, *no_frames()), self._ready_source().sensor)  # Loads its kernel.
            self._resources = resources.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._resources.close()

    def serve_once(self) -> None:
        """Serve one run, whose client has six time-outs to appear."""
        deadline_s = time.monotonic() + 6 * self._timeout_s
        self.serve(lambda: self._run is None and (self.runs_ended > 0 or time.monotonic() > deadline_s))

    def serve(self, until: Callable[[], bool] = lambda: False) -> None:
        while not until():
            try:
                self._step()
            except PhotonpipeError as error:
                _logger.warning("The run ended: %s", error)
                self._end_run(str(error))

    def _step(self) -> None:
        socket, run = self._socket, self._run
        if has_message(socket):
            self._handle(*receive(socket))
        elif run is not None and run.credits and run.trial < run.limit:
            self._send_block(run)
        elif not socket.poll(100) and run is not None:
            self._watch(run)

    def _ready_source(self) -> Source:
        if self._source is None:
            self._source = self._open_source()
        return self._source

    def _send_block(self, run: _Run) -> None:
        source = self._ready_source()
        try:
            block = source.read(_READ_TIMEOUT_S)
        except EOFError:
            run.limit = 0
            self._tell(run, wire.encode(wire.END, run.number))
            return
        if block is None:
            self._watch(run)
            return
        check_block(block, source.sensor)
        run.credits -= 1
        run.trial = block.trial + block.last
        self._tell(run, wire.encode_block(block, run.number, source.sensor, time.perf_counter_ns()))

    def _tell(self, run: _Run, message: bytes) -> None:
        if not send_to(self._socket, run.peer, message):
            raise SourceError("the client has gone.")

    def _watch(self, run: _Run) -> None:
        """A dead client's connection is closed, which a send reveals. A frozen one is only silent."""
        now_s = time.monotonic()
        if has_message(self._socket):
            return
        if now_s - run.heard_s > self._timeout_s:
            raise SourceError(f"the client was silent for {self._timeout_s:g} s, so the exposure was stopped.")
        if now_s - max(run.heard_s, run.probed_s) > _PROBE_AFTER_S:
            run.probed_s = now_s
            self._tell(run, wire.encode(wire.ALIVE, run.number))

    def _handle(self, peer: bytes, message: bytes) -> None:
        run = self._run
        if run is None or peer != run.peer:
            self._greet(peer, message)
            return
        kind, number, first, second = wire.decode(message)
        if number != run.number:
            return
        run.heard_s, source = time.monotonic(), self._ready_source()
        if kind == wire.CREDIT:
            run.credits = min(run.credits + max(first, 0), _MAX_CREDITS)
        elif kind == wire.STOP:
            source.control(Stop(first, min(max(second, 0), 1 << 62)))
        elif kind == wire.GATE:
            source.control(Gate(first, wire.decode_gate(wire.tail(message), source.sensor.pixels)))
        elif kind == wire.LIMIT:
            run.limit = first
            source.control(Start(None if first == wire.NO_LIMIT else max(first - run.trial, 0)))
        elif kind == wire.PING:
            self._tell(run, wire.encode(wire.ALIVE, run.number, first, time.perf_counter_ns()))
        elif kind == wire.BYE:
            self._end_run(None)

    def _greet(self, peer: bytes, message: bytes) -> None:
        """Nothing that a stranger sends may disturb the run under way."""
        number = 0
        try:
            kind, number, _, _ = wire.decode(message)
            if kind == wire.BYE:
                return
            if kind != wire.HELLO:
                raise SourceError("the server no longer knows this run: it restarted, or the link broke. Attach again.")
            if self._run is not None:
                if send_to(self._socket, self._run.peer, wire.encode(wire.ALIVE, self._run.number)):
                    raise SourceError("the server is busy with another client. Attach when that run has ended.")
                self._end_run(None)
            sensor = self._ready_source().sensor
        except PhotonpipeError as error:
            send_to(self._socket, peer, wire.encode(wire.ERROR, number, tail=str(error).encode(errors="replace")))
            return
        if send_to(self._socket, peer, wire.encode(wire.WELCOME, number, tail=msgspec.json.encode(sensor))):
            self._run = _Run(peer, number, time.monotonic())

    def _end_run(self, reason: str | None) -> None:
        run, source, self._run, self._source = self._run, self._source, None, None
        if source is not None:
            with suppress(PhotonpipeError):
                source.close()
        if run is not None:
            self.runs_ended += 1
            if reason is not None:
                send_to(
                    self._socket, run.peer, wire.encode(wire.ERROR, run.number, tail=reason.encode(errors="replace"))
                )
