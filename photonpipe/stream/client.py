"""A source at the other end of a ZeroMQ link."""

import os
import secrets
import threading
import time

import zmq

from ..errors import InputError, SourceError
from ..limits import MAX_MESSAGE_BYTES
from ..sources.block import Block
from ..sources.source import Control, Source, Start, Stop
from . import wire
from .keys import Key, read_key
from .sockets import comes_soon, send

_WINDOW = 2
"""Blocks in flight. More would only queue: frames that wait at the server merge into larger blocks."""
_SPIN_S = 3e-4
_CLOCK_PROBES = 8


def open_stream(
    endpoint: str, *, key: str | os.PathLike[str] | None = None, timeout_s: float = wire.TIMEOUT_S
) -> Source:
    if not 0 < timeout_s <= 86_400:
        raise InputError(f"{endpoint}: timeout_s must be above 0 and at most a day, not {timeout_s}.")
    return StreamClient(endpoint, None if key is None else read_key(key), timeout_s)


class StreamClient(Source):
    """A thread sends keep-alives, so a slow caller is waited for while a frozen or dead one is noticed."""

    def __init__(self, endpoint: str, key: Key | None, timeout_s: float) -> None:
        self._endpoint, self._timeout_s = endpoint, timeout_s
        self._run = secrets.randbits(32)
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._trial = self._unacknowledged = self._clock_offset_ns = 0
        self._silent_s, self._started, self._ended = 0.0, False, False
        self._credit = wire.encode(wire.CREDIT, self._run, _WINDOW // 2)
        self._context = zmq.Context()
        self._socket = self._context.socket(zmq.DEALER)
        try:
            self._connect(key)
        except BaseException:
            self._socket.close(linger=0)
            self._context.term()
            raise
        self._keeper = threading.Thread(target=self._keep_alive, name="photonpipe keep-alive", daemon=True)
        self._keeper.start()

    def _connect(self, key: Key | None) -> None:
        self._socket.maxmsgsize, self._socket.ipv6 = MAX_MESSAGE_BYTES, "[" in self._endpoint
        if key is not None:
            key.unlock(self._socket)
        try:
            self._socket.connect(self._endpoint)
        except zmq.ZMQError:
            raise InputError(
                f"{self._endpoint}: an endpoint looks like {wire.DEFAULT_ENDPOINT} or ipc://PATH."
            ) from None
        send(self._socket, wire.encode(wire.HELLO, self._run))
        try:
            self.sensor = wire.decode_sensor(self._await(wire.WELCOME))
            self._pixel_count = self.sensor.pixels
            trip_ns, offset_ns = min(self._probe_clock(probe) for probe in range(1, _CLOCK_PROBES + 1))
        except SourceError as error:
            raise SourceError(f"{self._endpoint}: {error}") from None
        # On one machine the clocks are the same, and an estimate would only add noise.
        self._clock_offset_ns = offset_ns if abs(offset_ns) > trip_ns else 0
        send(self._socket, wire.encode(wire.CREDIT, self._run, _WINDOW))

    def _probe_clock(self, probe: int) -> tuple[int, int]:
        """The round trip's time, and how far the server's clock is ahead."""
        before_ns = time.perf_counter_ns()
        send(self._socket, wire.encode(wire.PING, self._run, probe))
        server_ns = wire.decode(self._await(wire.ALIVE, probe))[3]
        after_ns = time.perf_counter_ns()
        return after_ns - before_ns, server_ns - (before_ns + after_ns) // 2

    def _await(self, kind: int, first: int = 0) -> bytes:
        deadline_s = time.monotonic() + self._timeout_s
        while (left_s := deadline_s - time.monotonic()) > 0 and self._socket.poll(int(left_s * 1000) + 1):
            message = self._socket.recv()
            if self._kind(message) == kind and wire.decode(message)[2] == first:
                return message
        raise SourceError(
            f"no server answered in {self._timeout_s:g} s. Start `photonpipe serve` there, and use --key if it does."
        )

    def _kind(self, message: bytes) -> int | None:
        """None for a message of another run."""
        kind, run, _, _ = wire.decode(message)
        if run != self._run:
            return None
        if kind == wire.ERROR:
            text = wire.tail(message)[:1000].decode(errors="replace")
            raise SourceError("".join(letter if letter.isprintable() else " " for letter in text))
        return kind

    def _keep_alive(self) -> None:
        while not self._closed.wait(wire.KEEP_ALIVE_S):
            with self._lock:
                send(self._socket, wire.encode(wire.ALIVE, self._run))

    def read(self, timeout_s: float) -> Block | None:
        if self._ended:
            raise EOFError
        if not self._started:
            self.control(Start(None))
        try:
            with self._lock:
                message = self._next_message(timeout_s)
            if message is None:
                return None
            kind = self._kind(message)
            if kind == wire.BLOCK:
                block = wire.decode_block(message, self._pixel_count, self._clock_offset_ns)
                self._trial = block.trial + block.last
                self._unacknowledged += 1
                return block
        except SourceError as error:
            raise SourceError(f"{self._endpoint}: {error}") from None
        if kind == wire.END:
            self._ended = True
            raise EOFError
        return None

    def _next_message(self, timeout_s: float) -> bytes | None:
        socket = self._socket
        if self._closed.is_set():
            raise SourceError("the link is closed. Open it again.")
        # Credit goes out once the last block has been dealt with, so that it never delays a decision.
        if self._unacknowledged >= _WINDOW // 2:
            self._unacknowledged = 0
            send(socket, self._credit)
        wait_s = min(timeout_s, wire.KEEP_ALIVE_S)
        if comes_soon(socket, min(wait_s, _SPIN_S)) or socket.poll(int(wait_s * 1000)):
            self._silent_s = 0.0
            return socket.recv()
        # Only time spent waiting counts, since a server with no credit rightly says nothing.
        before_s, self._silent_s = self._silent_s, self._silent_s + wait_s
        if self._silent_s > self._timeout_s:
            raise SourceError(f"the server was silent for {self._timeout_s:g} s. It has died or is frozen.")
        if self._silent_s // wire.KEEP_ALIVE_S > before_s // wire.KEEP_ALIVE_S:
            send(socket, wire.encode(wire.PING, self._run))
        return None

    def control(self, message: Control) -> None:
        if isinstance(message, Stop):
            encoded = wire.encode(wire.STOP, self._run, message.trial, min(message.end_frame, wire.NO_LIMIT))
        elif isinstance(message, Start):
            self._started = True
            limit = wire.NO_LIMIT if message.trials is None else min(self._trial + message.trials, wire.NO_LIMIT)
            encoded = wire.encode(wire.LIMIT, self._run, limit)
        else:
            encoded = wire.encode(wire.GATE, self._run, message.trial, tail=wire.encode_gate(message.lit))
        with self._lock:
            if not self._closed.is_set():
                send(self._socket, encoded)

    def close(self) -> None:
        if not self._closed.is_set():
            self._closed.set()
            self._keeper.join()
            send(self._socket, wire.encode(wire.BYE, self._run))
            self._socket.close(linger=200)
            self._context.term()
