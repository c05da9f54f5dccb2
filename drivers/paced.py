"""A file's frames, handed out no sooner than a camera would have taken them."""

import time

from msgspec.structs import replace

from photonpipe.errors import InputError
from photonpipe.sources.block import Block
from photonpipe.sources.events import slice_block
from photonpipe.sources.pacing import wait_until
from photonpipe.sources.source import Control, Source, Stop


class PacedSource(Source):
    """Each trial's clock starts at its first read. A slow reader loses nothing, and its delay shows as latency."""

    def __init__(self, source: Source) -> None:
        if source.sensor.frame_period_s is None:
            raise InputError(f"{source.sensor.name}: its frame rate is not known. Give --frame-period to pace it.")
        self.sensor = source.sensor
        self._source = source
        self._period_ns = source.sensor.frame_period_s * 1e9
        self._held: Block | None = None
        self._handed_out = 0
        self._stop: Stop | None = None
        self._trial_start_ns: int | None = None
        self._elapsed_ns = 0.0
        self._owed_lost = self._owed_skipped = 0

    def read(self, timeout_s: float) -> Block | None:
        deadline_ns = time.perf_counter_ns() + round(timeout_s * 1e9)
        while (held := self._held or self._fetch(timeout_s)) is not None:
            start, end = self._handed_out, held.frames
            if self._stop is not None and self._stop.trial == held.trial:
                end = min(end, self._stop.end_frame - held.first_frame)
            if start < end:
                return self._due_frames(held, start, end, deadline_ns)
            self._held = None
            if not held.frames:
                return self._hand_out(held)
            # The source gave these before the stop reached it, so they are skipped here.
            rest = slice_block(held, start, held.frames)
            self._owed_lost += rest.lost
            self._owed_skipped += rest.skipped + rest.frames
            if held.last:
                return self._hand_out(slice_block(held, held.frames, held.frames))
        return None

    def control(self, message: Control) -> None:
        if isinstance(message, Stop) and (self._stop is None or message.trial >= self._stop.trial):
            self._stop = message
        self._source.control(message)

    def close(self) -> None:
        self._held = None
        self._source.close()

    def __getattr__(self, name: str) -> object:
        """What else the source tells of itself, such as a recording's pixel map."""
        return getattr(self._source, name)

    def _fetch(self, timeout_s: float) -> Block | None:
        self._held, self._handed_out = self._source.read(timeout_s), 0
        if self._held is not None:
            if self._trial_start_ns is None:
                self._trial_start_ns, self._elapsed_ns = time.perf_counter_ns(), 0.0
            self._elapsed_ns += self._held.pause_s * 1e9 + self._held.lost * self._period_ns
        return self._held

    def _due_frames(self, held: Block, start: int, end: int, deadline_ns: int) -> Block | None:
        period_ns = max(self._period_ns, held.exposure_s * 1e9)
        due_ns = (self._trial_start_ns or 0) + round(self._elapsed_ns + period_ns)
        now_ns = wait_until(min(due_ns, deadline_ns))
        if now_ns < due_ns:
            return None
        end = min(end, start + 1 + int((now_ns - due_ns) / period_ns))
        self._elapsed_ns += (end - start) * period_ns
        self._held, self._handed_out = held if end < held.frames else None, end
        return self._hand_out(replace(slice_block(held, start, end), due_ns=due_ns))

    def _hand_out(self, block: Block) -> Block:
        if self._owed_skipped:
            block = replace(block, lost=block.lost + self._owed_lost, skipped=block.skipped + self._owed_skipped)
            self._owed_lost = self._owed_skipped = 0
        if block.last:
            self._trial_start_ns = None
        return block
