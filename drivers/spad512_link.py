"""The TCP protocol of the program that owns a Pi Imaging SPAD512 or SPAD Alpha. It has not been tried on a camera."""

import re
import socket
import time
from typing import NoReturn

import numpy as np

from photonpipe.errors import SourceError
from photonpipe.kernels import U8

SILENCE_S = 0.15
"""Text has no terminator, so this much silence ends it."""
MAX_TEXT_BYTES = 1 << 16
BUFFER_BYTES = 16 << 20
BREAKDOWN_LIMIT_S = 120.0
_ERROR_SILENCE_S = 2.0  # Pixels can spell ERROR too, but then more bytes follow.
_BREAKDOWN_BEGUN, _BREAKDOWN_FOUND = b"The breakdown calibration process", b"The breakdown is around"
_DONE, _ERROR = b"DONE", b"ERROR"


class Link:
    """One command is in flight at a time. After an error the link is out of step for good, so it closes."""

    def __init__(self, name: str, connection: socket.socket, timeout_s: float) -> None:
        self.name, self.timeout_s, self._connection = name, timeout_s, connection

    def ask(self, command: str) -> str:
        """The text that answers a command. Waits out the calibration with which the camera starts up."""
        deadline_s = time.monotonic() + BREAKDOWN_LIMIT_S
        while time.monotonic() < deadline_s:
            self.send(command)
            reply = self.read_text(self.timeout_s)
            if reply.rstrip().endswith(_ERROR):
                raise self.broken(f"refused the command {command} with {_last_words(reply)}")
            if _BREAKDOWN_BEGUN not in reply and _BREAKDOWN_FOUND not in reply:
                return reply.strip().removesuffix(_DONE).strip().decode("ascii", "replace")
            while _BREAKDOWN_FOUND not in reply and time.monotonic() < deadline_s:
                reply = reply[-len(_BREAKDOWN_FOUND) :] + self.read_text(deadline_s - time.monotonic())
        raise self.broken(f"was still finding its breakdown voltage after {BREAKDOWN_LIMIT_S:.0f} s")

    def read_text(self, timeout_s: float) -> bytes:
        text, size, deadline_s = memoryview(bytearray(MAX_TEXT_BYTES)), 0, time.monotonic() + timeout_s
        while received := self.receive(text[size:], SILENCE_S if size else timeout_s, text[:size]):
            size += received
            if size == len(text) or time.monotonic() > deadline_s + self.timeout_s:
                raise self.broken("sent text with no end, so it may not be a SPAD512")
        if size == 0:
            raise self.broken(f"said nothing for {timeout_s:.3g} s, so it may be busy with another client")
        return bytes(text[:size])

    def send(self, command: str) -> None:
        # Frames have no header, so one stray byte before them would shift every pixel.
        stray = memoryview(bytearray(1024))
        unasked = bytes(stray[: self.receive(stray, 0, stray[:0])]).strip()
        if unasked and _BREAKDOWN_BEGUN not in unasked and _BREAKDOWN_FOUND not in unasked:
            raise self.broken(f"sent {unasked[-60:]!r} unasked")
        try:
            self._connection.settimeout(self.timeout_s)
            self._connection.sendall(command.encode() + b"\n")
        except OSError as error:
            raise self.broken(f"took no command ({error.strerror or error})") from None

    def receive(self, room: memoryview, timeout_s: float, so_far: memoryview) -> int:
        """How many bytes came, or 0 after silence. Should the connection end, `so_far` may say why."""
        try:
            self._connection.settimeout(max(timeout_s, 0))
            received = self._connection.recv_into(room)
        except (TimeoutError, BlockingIOError):
            return 0
        except OSError:
            received = 0
        if received == 0:
            raise self.broken("closed the connection", so_far)
        return received

    def broken(self, fault: str, so_far: memoryview | bytes = b"") -> SourceError:
        """Close, and give the error to raise. The camera's own last words, if it had any, replace `fault`."""
        self.close()
        if _ends_in_error(so_far):
            fault = f"failed with {_last_words(so_far)}"
        return SourceError(f"{self.name}: the camera {fault}. Check the vendor's program, then start again.")

    def close(self) -> None:
        self._connection.close()


class Bursts:
    """The frames that answer an `I` command.

    Pixels can spell DONE and ERROR, so only the count of bytes finds the end. No frame is handed out before that end
    has been seen, or in a burst too long for the buffer, before more bytes have followed it than any message has.
    """

    def __init__(self, link: Link, frame_bytes: int) -> None:
        self._link, self._frame_bytes = link, frame_bytes
        self._buffer = memoryview(np.empty(BUFFER_BYTES + frame_bytes + MAX_TEXT_BYTES, np.uint8).data)
        self._filled = self._handed = self._due = 0

    def request(self, command: str, frames: int, exposure_s: float) -> None:
        """The camera may be silent for `exposure_s`, which is infinite if it waits for a trigger."""
        self._link.send(command)
        self._command, self._frames, self._exposure_s = command, frames, exposure_s
        self._due = frames * self._frame_bytes + len(_DONE)
        self._filled = self._handed = 0
        self._heard_s = time.monotonic()

    def take(self, deadline_s: float) -> U8 | None:
        """The next (frames, bytes), valid until the next call, or None once `time.monotonic` passes the deadline."""
        if self._handed:
            kept = self._filled - self._handed
            self._buffer[:kept] = self._buffer[self._handed : self._filled]
            self._filled, self._due, self._handed = kept, self._due - self._handed, 0
        while self._filled < (goal := min(self._due, len(self._buffer))):
            room, so_far = self._buffer[self._filled : goal], self._buffer[: self._filled]
            if received := self._link.receive(room, min(deadline_s - time.monotonic(), SILENCE_S), so_far):
                self._filled, self._heard_s = self._filled + received, time.monotonic()
            else:
                self._weigh_silence(so_far)
                if time.monotonic() >= deadline_s:
                    return None
        ended = self._filled == self._due
        if ended and self._buffer[self._filled - len(_DONE) : self._filled] != _DONE:
            self._fail_at_end()
        frames = (self._filled - (len(_DONE) if ended else MAX_TEXT_BYTES)) // self._frame_bytes
        self._handed = frames * self._frame_bytes
        return np.frombuffer(self._buffer, np.uint8, self._handed).reshape(frames, self._frame_bytes)

    def _weigh_silence(self, so_far: memoryview) -> None:
        silent_s, limit_s = time.monotonic() - self._heard_s, self._link.timeout_s
        if silent_s < min(SILENCE_S, limit_s):
            return
        text = bytes(so_far) if len(so_far) < MAX_TEXT_BYTES else b""
        if _BREAKDOWN_FOUND in text:
            self.request(self._command, self._frames, self._exposure_s)
            return
        if _BREAKDOWN_BEGUN in text:
            limit_s = BREAKDOWN_LIMIT_S
        elif _ends_in_error(so_far):
            limit_s = min(limit_s, _ERROR_SILENCE_S)
        elif not so_far or self._exposure_s < np.inf:
            limit_s += self._exposure_s
        if silent_s > limit_s:
            raise self._link.broken(
                f"fell silent for {limit_s:.3g} s, {self._due - self._filled:,} bytes short", so_far
            )

    def _fail_at_end(self) -> NoReturn:
        """A message may have begun among the bytes that were due, so hear it out."""
        tail = bytes(self._buffer[: self._filled][-256:])
        rest = self._buffer[:MAX_TEXT_BYTES]
        while len(tail) < MAX_TEXT_BYTES and (received := self._link.receive(rest, SILENCE_S, memoryview(tail))):
            tail += rest[:received]
        raise self._link.broken(
            "did not end a burst with DONE, so its frames are not the size that was asked for", tail
        )


def _ends_in_error(reply: memoryview | bytes) -> bool:
    return bytes(reply[-16:]).rstrip().endswith(_ERROR)


def _last_words(reply: memoryview | bytes) -> str:
    """The printable text at the end, after any pixels."""
    return repr(" ".join(re.split(rb"[^ -~\r\n]", bytes(reply[-200:]))[-1].decode().split()))
