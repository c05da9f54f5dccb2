"""The emulator behind the TCP protocol of Pi Imaging's SPAD512 and SPAD Alpha, with faults on demand."""

import socket
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any, Literal, Self

from msgspec import Struct

from photonpipe.errors import SourceError

from .options import Frames, Whole, convert_options
from .scenes import Showing
from .spad512_commands import Burst, Camera

_POLL_S = 0.1
_SEND_TIMEOUT_S = 30.0
_CALIBRATION_S = 0.3
_MAX_COMMAND_BYTES = 4096


class Behaviour(Struct, frozen=True, kw_only=True):
    """The server's own options, which docs/emulator.md explains."""

    bursts_per_scene: Frames | None = None
    split_bytes: Frames | None = None
    calibrating: Whole = 0
    text_ending: str = "\n"
    pile_up: bool = False
    fault: Literal["none", "error", "disconnect", "stall"] = "none"
    fault_burst: Whole = 0
    fault_bytes: Whole = 0


def serve(source_name: str, host: str, port: int, **options: Any) -> None:
    """Play the camera until interrupted."""
    server = Spad512Server(source_name, host, port, **options)
    try:
        print(f"Serving on spad512://{host}:{server.port}", flush=True)
        server.serve_forever()
    finally:
        server.close()


class Spad512Server:
    """Serves one client at a time. As a context manager, it does so in a thread of its own."""

    def __init__(self, source_name: str, host: str = "127.0.0.1", port: int = 0, **options: Any) -> None:
        own = {name: options.pop(name) for name in Behaviour.__struct_fields__ if name in options}
        self._behaviour = convert_options(source_name, own, Behaviour)
        self._camera = Camera(source_name, options)
        self._camera.corrects_pile_up = self._behaviour.pile_up
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._listener = socket.create_server((host.strip("[]"), port), family=family)
        except (OSError, OverflowError) as error:
            raise SourceError(f"spad512://{host}:{port}: cannot listen there ({error}). Choose another port.") from None
        self._listener.settimeout(_POLL_S)
        self.port: int = self._listener.getsockname()[1]
        self.commands: deque[str] = deque(maxlen=1000)
        self._notices_left = self._behaviour.calibrating
        self._bursts = self._scene = self._scene_bursts = 0
        self._client: socket.socket | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self.serve_forever, name="emulated SPAD512", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def show(self, number: int) -> None:
        """Put up this scene for the next burst, whether or not that waits for a trigger."""
        self._scene, self._scene_bursts = number, 0

    def showing(self, number: int) -> Showing:
        return self._camera.script.showing(number)

    def close(self) -> None:
        self._closing.set()
        if client := self._client:
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)
        if self._thread.is_alive():
            self._thread.join(1.0)
        self._listener.close()

    def serve_forever(self) -> None:
        while not self._closing.is_set():
            # A time-out, or a client that went away, only sends us back to waiting.
            with suppress(OSError):
                self._client, _ = self._listener.accept()
                with self._client as client:
                    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._send(client, b"Emulated SPAD512 command server\n")
                    while received := self._receive(client):
                        for command in received.decode("ascii", "replace").split():
                            self._obey(client, command)

    def _receive(self, client: socket.socket) -> bytes:
        client.settimeout(_POLL_S)
        while not self._closing.is_set():
            with suppress(TimeoutError):
                return client.recv(_MAX_COMMAND_BYTES)
        return b""

    def _send(self, client: socket.socket, data: bytes | memoryview) -> None:
        client.settimeout(_SEND_TIMEOUT_S)
        step = self._behaviour.split_bytes or len(data) + 1
        for start in range(0, len(data), step):
            client.sendall(data[start : start + step])
            if step < len(data) <= _MAX_COMMAND_BYTES:
                time.sleep(0.001)  # Without a pause, the client would read the pieces of a word as one.

    def _obey(self, client: socket.socket, command: str) -> None:
        self.commands.append(command)
        try:
            if self._notices_left:
                self._notices_left -= 1
                self._send(client, b"The breakdown calibration process will start soon.\n")
                self._closing.wait(_CALIBRATION_S)
                self._send(client, b"The breakdown is around 24.0 V.\n")
            elif command.startswith("I,"):
                self._stream(client, self._camera.parse_burst(command))
            else:
                self._send(client, (self._camera.answer(command) + self._behaviour.text_ending).encode())
        except ValueError as refusal:
            self._send(client, f"{refusal}\nERROR".encode("ascii", "replace"))

    def _stream(self, client: socket.socket, burst: Burst) -> None:
        behaviour = self._behaviour
        is_faulty = behaviour.fault != "none" and self._bursts == behaviour.fault_burst
        self._bursts += 1
        if self._scene_bursts and (burst.is_triggered or self._scene_bursts == behaviour.bursts_per_scene):
            self.show(self._scene + 1)
        self._scene_bursts += 1
        start_s, frames, sent = time.perf_counter(), 0, 0
        for piece in self._camera.acquire(burst, self._scene):
            frames += len(piece)
            if self._camera.setup.paced:
                self._closing.wait(start_s + frames * burst.period_ns / 1e9 - time.perf_counter())
            data = piece.ravel()[: behaviour.fault_bytes - sent if is_faulty else None]
            self._send(client, data.data)
            sent += len(data)
            if is_faulty and sent == behaviour.fault_bytes:
                break
        if not is_faulty:
            self._send(client, b"DONE")
        elif behaviour.fault == "error":
            raise ValueError("The acquisition failed")
        else:
            while behaviour.fault == "stall" and self._receive(client):
                pass
            raise ConnectionAbortedError
