"""The emulator as a source: trials, pacing, the FIFO, stops and gates."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import numpy as np

from photonpipe.errors import InputError
from photonpipe.kernels import Bools
from photonpipe.sources.block import NOTHING, Block, Sensor, no_frames
from photonpipe.sources.pacing import wait_until
from photonpipe.sources.source import Control, Gate, Source, Stop

from .options import Setup, read_setup
from .pixel_array import MAX_RUN_EVENTS, Light, PixelArray
from .scenes import Script, Showing, load_pictures

_NEVER = 1 << 62
_FIRST_FRAMES, _FIRST_EVENTS = 256, 4096
_MOST_FRAMES, _MOST_EVENTS = 16_384, 1 << 17
_GATED_FRAMES = 16
_MAX_WAITING_GATES = 256


def open_emulator(name: str, **options: Any) -> "Emulator":
    """Open `emulator`, `emulator:PRESET` or `emulator:FILE.toml`. The options are the fields of `Setup`."""
    return Emulator(name, read_setup(name, options))


class Emulator(Source):
    """Frames are made a run at a time, a little ahead, and handed out in slices. No byte depends on where runs end.

    Frame numbers in here count from the start of the trial.
    """

    _at: int
    """The next frame to hand out."""
    _run_end: int
    """Frames up to here are made, and may be handed out."""
    _end: int
    """No frame from here on is wanted."""
    _exposure_end: int
    """No frame from here on is exposed. It lies past `_end` if a stop came late."""
    _start_ns: int | None
    """When a paced trial began, once it has."""

    def __init__(self, name: str, setup: Setup, clock_ns: Callable[[], int] = time.perf_counter_ns) -> None:
        self.setup, self._clock_ns = setup, clock_ns
        self.script = Script(setup, load_pictures(setup))
        self.array = PixelArray(setup, self.script)
        self.sensor = _describe(name, setup, self.script, self.array)
        self._paced, self._period_ns, self._exposure_s = setup.paced, setup.period_ns, setup.exposure_ns / 1e9
        self._gates: deque[tuple[int, Bools]] = deque(maxlen=_MAX_WAITING_GATES)
        self._is_gated = self._closed = False
        self._trial = self._base = 0  # The base is the absolute number of the trial's first frame.
        self._prepare_trial()
        self._make_run(0)  # This loads every kernel before the first trial's clock starts.

    def showing(self, number: int) -> Showing:
        """What trial `number` shows or, with no trigger, what comes as that scene in the stream."""
        return self.script.showing(number)

    def waiting_frames(self) -> int:
        """The frames that were exposed and not yet handed out, with any that the FIFO has had to drop."""
        return self._exposed() - self._at

    def read(self, timeout_s: float) -> Block | None:
        exposed = self._exposed()
        if exposed - self._at > self.setup.fifo_frames:
            self._overflow(exposed)
        if self._at >= self._run_end:
            if self._closed:
                raise EOFError
            if self._at >= self._end:
                return self._end_trial()
            self._make_run(exposed - self._at)
        if not self._paced:
            return self._hand_out(self._run_end, 0)
        if self._start_ns is None:
            self._start_ns = self._clock_ns()
        due_ns = self._start_ns + (self._at + 1) * self._period_ns
        if exposed <= self._at:
            if timeout_s <= 0:
                return None
            now_ns = wait_until(int(min(due_ns, self._clock_ns() + timeout_s * 1e9)))
            if now_ns < due_ns:
                return None
            exposed = (now_ns - self._start_ns) // self._period_ns
        return self._hand_out(min(exposed, self._run_end), due_ns)

    def control(self, message: Control) -> None:
        if isinstance(message, Stop) and message.trial == self._trial and self.sensor.triggered:
            end = max(message.end_frame - self._base, self._at)
            self._exposure_end = min(self._exposure_end, max(end, self._exposed()))
            self._end = min(self._end, end)
            self._run_end = min(self._run_end, end)
        elif isinstance(message, Gate) and message.trial == self._trial:
            lit = np.array(message.lit, np.bool_).ravel()
            if lit.size != self.sensor.pixels:
                raise InputError(f"emulator: a gate of {lit.size:,} pixels cannot cover its {self.sensor.pixels:,}.")
            frame = self._exposed() + self.setup.gate_delay_frames
            if self._gates and self._gates[-1][0] == frame:
                self._gates.pop()
            self._gates.append((frame, lit))
            self._is_gated = True
            self._run_end = min(self._run_end, frame)

    def close(self) -> None:
        self._closed, self._run_end = True, 0

    def _exposed(self) -> int:
        if self._start_ns is None:
            return self._at
        return min((self._clock_ns() - self._start_ns) // self._period_ns, self._exposure_end)

    def _prepare_trial(self) -> None:
        self._at = self._run_end = self._lost = self._runs = 0
        self._truth = NOTHING
        self._end = self._exposure_end = self.setup.trial_frames or _NEVER
        self._start_ns = None
        self._enabled = self.array.alive
        self._new_gate: Bools | None = None
        self._gates.clear()
        self._spans = self._plan_spans()
        self._span_start = self._span_end = 0
        self._light: Light | None = None
        self._shown: Showing | None = None

    def _plan_spans(self) -> Iterator[tuple[int, Showing | None]]:
        """How long each state of the light lasts, and what it shows."""
        for number in [self._trial] if self.sensor.triggered else count():
            showing = self.script.showing(number)
            yield showing.blank_frames, None
            yield self.setup.show_frames or _NEVER, showing
        yield _NEVER, None

    def _catch_up(self, frame: int) -> None:
        """Bring the light and the gate to `frame`."""
        while frame >= self._span_end:
            frames, self._shown = next(self._spans)
            self._span_start, self._span_end, self._light = self._span_end, self._span_end + frames, None
        self._truth = self._shown.truth if self._shown else NOTHING
        while self._gates and self._gates[0][0] <= frame:
            self._new_gate = self._gates.popleft()[1]
            self._enabled = self.array.alive & self._new_gate

    def _make_run(self, ready_frames: int) -> None:
        """Make at least the next frame, and nothing past the next change of the light or the gate."""
        at = self._at
        self._catch_up(at)
        if self._light is None:
            self._light = self.array.light(self._shown) if self._shown else self.array.blank
        frames, events = self._run_size(ready_frames)
        end = min(at + frames, self._end, self._span_end, self._gates[0][0] if self._gates else _NEVER)
        self._offsets, self._pixels, self._counts = self.array.expose(
            self._light, self._enabled, self._trial, self._span_start, at, end - at, events
        )
        self._event_at = self._offsets.data
        self._run_start, self._run_end = at, at + len(self._offsets) - 1
        self._runs += 1

    def _run_size(self, ready_frames: int) -> tuple[int, int]:
        """The most frames and events of the next run. Work done ahead is wasted at a stop, and delays a paced frame."""
        if self._paced:
            return ready_frames + _FIRST_FRAMES, _MOST_EVENTS if ready_frames > 1 else _FIRST_EVENTS
        if self.setup.block_frames or self._is_gated:
            return self.setup.block_frames or _GATED_FRAMES, MAX_RUN_EVENTS
        growth = 1 << min(self._runs // 2, 8)
        return min(_FIRST_FRAMES * growth, _MOST_FRAMES), min(_FIRST_EVENTS * growth, _MOST_EVENTS)

    def _hand_out(self, end: int, due_ns: int) -> Block:
        at = self._at
        start, stop = at - self._run_start, end - self._run_start
        first, last = self._event_at[start], self._event_at[stop]
        offsets = self._offsets[start : stop + 1]
        block = Block(
            self._trial,
            self._base + at,
            offsets - self._offsets[start] if first else offsets.copy(),
            self._pixels[first:last],
            None if self._counts is None else self._counts[first:last],
            self._exposure_s,
            self._truth,
            lost=self._lost,
            gate=self._new_gate,
            due_ns=due_ns,
        )
        self._at, self._lost, self._new_gate = end, 0, None
        return block

    def _overflow(self, exposed: int) -> None:
        """Drop the oldest frames, which the FIFO has no room for."""
        oldest = min(exposed - self.setup.fifo_frames, self._end)
        self._lost += oldest - self._at
        self._at = oldest

    def _end_trial(self) -> Block:
        skipped = self._exposure_end - self._at
        self._base += self._exposure_end
        block = Block(
            self._trial, self._base, *no_frames(), None, self._exposure_s, self._truth, True, self._lost, skipped
        )
        self._trial += 1
        self._closed = not self.sensor.triggered
        self._prepare_trial()
        return block


def _describe(name: str, setup: Setup, script: Script, array: PixelArray) -> Sensor:
    height, width, channels = array.shape
    is_triggered = setup.trigger != "none"
    is_capped = isinstance(setup.scenes, str) and setup.scenes == "dark"
    return Sensor(
        name=name,
        height=height,
        width=width,
        channels=channels,
        binary=setup.bit_depth == 1,
        frame_period_s=setup.period_ns / 1e9,
        ppp_per_frame=None if is_capped else setup.detected_ppp,
        live=setup.paced,
        triggered=is_triggered,
        trials=len(script.pictures.levels) if is_triggered else None,
        frames=None if is_triggered else setup.trial_frames,
        class_names=script.pictures.labels.names,
        has_hot_pixels=bool(array.dark_rate_hz[array.hot].any()),
        settings=setup.plain_values() | {"ppp_per_frame": setup.incident_ppp},
    )
