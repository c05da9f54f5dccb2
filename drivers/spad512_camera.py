"""A Pi Imaging SPAD512 or SPAD Alpha as a source. It has not been tried on a camera.

The camera cannot be stopped, so a trial is a series of short bursts, and the one in which the test stops is drained.
"""

import math
import os
import socket
import time
from contextlib import ExitStack
from dataclasses import dataclass
from urllib.parse import urlsplit

import numpy as np

from photonpipe.errors import InputError, SourceError
from photonpipe.inputs.tables import Labels, read_labels
from photonpipe.kernels import U8
from photonpipe.sources.block import UNKNOWN, Block, Sensor, no_frames
from photonpipe.sources.source import Control, Source, Stop

from .format import Events
from .spad512_layout import decode_frames, frame_bytes
from .spad512_link import Bursts, Link

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 9999
MAX_BURST_FRAMES = 130_000
_DEFAULT_BURST_BYTES = 4 << 20
_BLOCK_PIXELS = 4 << 20  # A burst is decoded in pieces, so that frames after a stop cost nothing.
_FLAVOUR_LINE = 5
_NEVER = 1 << 62


@dataclass(frozen=True)
class Acquisition:
    """What to ask of the camera."""

    bits: int = 1
    frame_period_s: float = 10e-6
    width: int | None = None
    trigger: str = "decision"
    burst_frames: int | None = None
    trial_frames: int | None = None
    ppp_per_frame: float | None = None

    def __post_init__(self) -> None:
        if self.bits not in (1, 4, *range(6, 13)):
            raise InputError(f"bits={self.bits}: a SPAD512 gives 1, 4, or 6 to 12 bits a pixel.")
        if not 1e-9 <= self.frame_period_s <= 3600:
            raise InputError(f"--frame-period {self.frame_period_s}: give a time in seconds, from 1e-9 to 3600.")
        if self.trigger not in ("decision", "external", "none"):
            raise InputError(f"--trigger {self.trigger}: choose decision, external or none.")
        if self.burst_frames is not None and not 1 <= self.burst_frames <= MAX_BURST_FRAMES:
            raise InputError(f"--burst-frames {self.burst_frames}: a burst has 1 to {MAX_BURST_FRAMES:,} frames.")
        if self.trial_frames is not None and self.trial_frames < 1:
            raise InputError(f"--trial-frames {self.trial_frames}: a trial has at least one frame.")

    def command(self, frames: int, *, on_trigger: bool) -> str:
        """Overlapped, dense and streamed. The time is in microseconds up to 4 bits, and in milliseconds above."""
        duration = np.format_float_positional(self.frame_period_s * (1e6 if self.bits <= 4 else 1e3), 6, trim="-")
        width = "" if self.width is None else f",{self.width}"
        return f"I,{self.bits},{duration},{frames},{on_trigger:d},1,0,1{width}"


def open_camera(
    name: str,
    *,
    bits: int = 1,
    frame_period_s: float | None = None,
    width: int | None = None,
    trigger: str = "decision",
    burst_frames: int | None = None,
    trial_frames: int | None = None,
    labels: str | os.PathLike[str] | None = None,
    ppp_per_frame: float | None = None,
    timeout_s: float = 10.0,
) -> Source:
    """Connect to `spad512://HOST:PORT`."""
    if frame_period_s is None:
        frame_period_s = 10e-6 if bits <= 4 else 1e-3
    acquisition = Acquisition(bits, frame_period_s, width, trigger, burst_frames, trial_frames, ppp_per_frame)
    if not 0 < timeout_s <= 86_400:
        raise InputError(f"timeout_s={timeout_s}: give a time in seconds, above zero and up to a day.")
    known_labels = None if labels is None else read_labels(labels)
    with ExitStack() as on_error:
        connection = on_error.enter_context(_connect(name, timeout_s))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        camera = Camera(Link(name, connection, timeout_s), acquisition, known_labels)
        on_error.pop_all()
    return camera


def _connect(name: str, timeout_s: float) -> socket.socket:
    """Keeps trying for a while, since the vendor's program may still be starting."""
    deadline_s = time.monotonic() + timeout_s
    while True:
        try:
            url = urlsplit(name)
            if url.path.strip("/") not in ("", "spad512") or url.query:
                raise ValueError(name)
            return socket.create_connection((url.hostname or DEFAULT_HOST, url.port or DEFAULT_PORT), timeout_s)
        except ValueError:
            raise InputError(f"{name}: write a camera's address as spad512://HOST:PORT.") from None
        except OSError as error:
            if not isinstance(error, ConnectionRefusedError) or time.monotonic() > deadline_s:
                raise SourceError(
                    f"{name}: no camera answers ({error.strerror or error}). "
                    "Start the vendor's program, and check its port."
                ) from None
        time.sleep(0.1)


def _describe(link: Link, acquisition: Acquisition, labels: Labels | None) -> Sensor:
    details = link.ask("D").split("\n")
    if len(details) <= _FLAVOUR_LINE:
        raise link.broken("did not describe itself as a SPAD512 does")
    height, narrowest = (1024, 8) if "1M" in details[_FLAVOUR_LINE] else (512, 4)
    width = height if acquisition.width is None else acquisition.width
    if not narrowest <= width <= height or width.bit_count() != 1:
        raise InputError(f"width={width}: this camera takes a power of two from {narrowest} to {height}.")
    return Sensor(
        name=link.name,
        height=height,
        width=width,
        binary=acquisition.bits == 1,
        frame_period_s=acquisition.frame_period_s,
        ppp_per_frame=acquisition.ppp_per_frame,
        live=True,
        triggered=acquisition.trigger != "none",
        trials=None if labels is None else len(labels.truths),
        class_names=() if labels is None else labels.names,
        has_hot_pixels=True,
        settings={
            "camera": "; ".join("".join(filter(str.isprintable, line)) for line in details)[:1000],
            "bits": acquisition.bits,
            "trigger": acquisition.trigger,
        },
    )


class Camera(Source):
    def __init__(self, link: Link, acquisition: Acquisition, labels: Labels | None = None) -> None:
        link.read_text(link.timeout_s)  # The greeting, whose wording is not known.
        self.sensor = _describe(link, acquisition, labels)
        link.ask("PU,0")  # Pile-up correction would change the size of a pixel.
        size_bytes = frame_bytes(self.sensor.height, self.sensor.width, acquisition.bits)
        self._link, self._acquisition, self._bursts = link, acquisition, Bursts(link, size_bytes)
        self._burst_frames = acquisition.burst_frames or _DEFAULT_BURST_BYTES // size_bytes
        self._truths = () if labels is None else labels.truths
        self._ready: U8 = np.empty((0, size_bytes), np.uint8)
        self._decode(self._ready)  # Compiles the kernels before anything is exposed.
        self._trial = self._frame = self._end_frame = self._in_flight = 0
        self._open_trial()

    def read(self, timeout_s: float) -> Block | None:
        if self._trial and not self.sensor.triggered:
            raise EOFError
        deadline_s = time.monotonic() + timeout_s
        while self._frame >= self._end_frame or not len(self._ready):
            self._frame += len(self._ready)
            self._skipped += len(self._ready)
            self._ready = self._ready[:0]
            if not self._in_flight:
                if self._frame >= self._end_frame:
                    return self._close_trial()
                self._request_burst()
            if (frames := self._bursts.take(deadline_s)) is None:
                return None
            self._ready, self._in_flight = frames, self._in_flight - len(frames)
            # The burst began when it was asked for, or if it had to wait, no later than these frames allow.
            self._burst_ns -= max(self._exposed_ns(self._frame + len(frames)) - time.perf_counter_ns(), 0)
            if self._frame >= self._end_frame and self._in_flight and time.monotonic() > deadline_s:
                return None
        return self._next_block()

    def control(self, message: Control) -> None:
        if isinstance(message, Stop) and message.trial == self._trial:
            self._end_frame = min(self._end_frame, message.end_frame)

    def close(self) -> None:
        self._link.close()

    def _open_trial(self) -> None:
        self._first_frame, self._skipped, self._pause_s = self._frame, 0, 0.0
        self._end_frame = self._frame + (self._acquisition.trial_frames or _NEVER)
        self._truth = int(self._truths[self._trial]) if self._trial < len(self._truths) else UNKNOWN

    def _close_trial(self) -> Block:
        block = Block(self._trial, self._frame, *no_frames(), truth=self._truth, last=True, skipped=self._skipped)
        self._trial += 1
        self._open_trial()
        return block

    def _request_burst(self) -> None:
        now_ns, follows = time.perf_counter_ns(), self._frame > self._first_frame
        on_trigger = self._acquisition.trigger == "external" and not follows
        self._pause_s = max(now_ns - self._exposed_ns(self._frame), 0) / 1e9 if follows else 0.0
        self._burst_frame, self._burst_ns = self._frame, _NEVER if on_trigger else now_ns
        self._in_flight = min(self._burst_frames, self._end_frame - self._frame)
        exposure_s = math.inf if on_trigger else self._in_flight * self._acquisition.frame_period_s
        command = self._acquisition.command(self._in_flight, on_trigger=on_trigger)
        self._bursts.request(command, self._in_flight, exposure_s)

    def _exposed_ns(self, end_frame: int) -> int:
        """When the burst's frames before this one were over. The camera sends no times, so this is an estimate."""
        return self._burst_ns + round((end_frame - self._burst_frame) * self._acquisition.frame_period_s * 1e9)

    def _next_block(self) -> Block:
        frames = min(_BLOCK_PIXELS // self.sensor.pixels, self._end_frame - self._frame)
        taken, self._ready = self._ready[:frames], self._ready[frames:]
        block = Block(
            self._trial,
            self._frame,
            *self._decode(taken),
            exposure_s=self._acquisition.frame_period_s,
            truth=self._truth,
            pause_s=self._pause_s,
            due_ns=self._exposed_ns(self._frame + 1),
        )
        self._frame, self._pause_s = block.end_frame, 0.0
        return block

    def _decode(self, frames: U8) -> Events:
        return decode_frames(frames, self.sensor.height, self.sensor.width, self._acquisition.bits)
