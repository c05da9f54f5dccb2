"""A reader's frames as a source: cut into trials, labelled, and skipped after a stop."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from msgspec.structs import replace

from photonpipe.inputs.tables import Labels
from photonpipe.limits import MAX_BLOCK_FRAMES
from photonpipe.sources.block import UNKNOWN, Block, no_frames
from photonpipe.sources.source import Control, Source, Stop

from .format import Events, FrameReader, slice_events

_ENDLESS = 1 << 62
_FIRST_READ_PIXELS = 1 << 18


class FileSource(Source):
    """Reads grow from about what the last trial used, so that few of the frames after a stop are ever decoded."""

    def __init__(self, reader: FrameReader, trial_frames: int | None = None, labels: Labels | None = None) -> None:
        frames = reader.sensor.frames
        self.sensor = replace(
            reader.sensor,
            triggered=trial_frames is not None,
            trials=None if trial_frames is None or frames is None else -(-frames // trial_frames),
            class_names=labels.names if labels else (),
            settings=reader.sensor.settings | ({"cut_short": True} if reader.cut_short else {}),
        )
        self._reader = reader
        self._trial_frames = trial_frames or _ENDLESS
        self._truths: list[int] = labels.truths.tolist() if labels else []
        self._gaps = list(reversed(reader.gaps))
        self._frames = _ENDLESS if frames is None else frames
        self._fewest_frames = self._stride = max(1, _FIRST_READ_PIXELS // self.sensor.pixels)
        self._trial, self._position, self._stop_frame = 0, 0, _ENDLESS
        self._decoded = 0
        self._decoder = ThreadPoolExecutor(1, "photonpipe-decoder")
        self._ahead: Future[Events] | None = None

    def read(self, timeout_s: float) -> Block:
        start, trial_start = self._position, self._trial * self._trial_frames
        trial_end = min(trial_start + self._trial_frames, self._frames)
        if start >= trial_end:
            raise EOFError
        if start >= self._stop_frame:
            return self._pass_over(trial_end)
        while self._gaps and self._gaps[-1].stop <= start:
            self._gaps.pop()
        if self._gaps and start in self._gaps[-1]:
            end = min(self._gaps[-1].stop, trial_end)
            return self._block(end, (*no_frames(), None), last=end == trial_end, lost=end - start)
        limit = min(trial_end, self._gaps[-1].start if self._gaps else _ENDLESS)
        try:
            events = self._decode(limit)
        except EOFError:
            self._frames = start
            if start == trial_start:
                raise
            return self._block(start, (*no_frames(), None), last=True)
        return self._block(start, events, last=start + len(events[0]) - 1 == trial_end)

    def control(self, message: Control) -> None:
        if isinstance(message, Stop) and message.trial == self._trial:
            self._stop_frame = min(self._stop_frame, message.end_frame)

    def close(self) -> None:
        self._decoder.shutdown()
        self._reader.close()
        self._frames = 0

    def _decode(self, limit: int) -> Events:
        start = self._position
        stop = min(limit, self._stop_frame, start + self._stride)
        ahead, self._ahead = self._ahead, None
        events = ahead.result() if ahead else self._reader.read(start, stop)
        end = start + len(events[0]) - 1
        self._decoded = end
        if end > self._stop_frame:
            return slice_events(events, 0, self._stop_frame - start)
        self._stride = min(2 * self._stride, MAX_BLOCK_FRAMES)
        # The reader gave all that it can at once, so the trial is long: another core decodes while this one decides.
        if end < stop and self._stop_frame == _ENDLESS:
            self._ahead = self._decoder.submit(self._reader.read, end, min(limit, end + self._stride))
        return events

    def _pass_over(self, trial_end: int) -> Block:
        start = self._position
        ahead, self._ahead = self._ahead, None
        if ahead is not None:
            with suppress(EOFError):  # Any other error has ended the reader, which would then pass for a shorter file.
                self._decoded += len(ahead.result()[0]) - 1
        end = self._reader.skip(max(start, self._decoded), trial_end)
        if end < trial_end:
            self._frames = end
        return self._block(end, (*no_frames(), None), last=True, skipped=end - start)

    def _block(self, first_frame: int, events: Events, *, last: bool, lost: int = 0, skipped: int = 0) -> Block:
        trial = self._trial
        truth = self._truths[trial] if trial < len(self._truths) else UNKNOWN
        block = Block(trial, first_frame, *events, self.sensor.frame_period_s or 0.0, truth, last, lost, skipped)
        self._position = block.end_frame
        if last:
            used = min(self._stop_frame, self._position) - trial * self._trial_frames
            self._stride = min(max(self._fewest_frames, used), MAX_BLOCK_FRAMES)
            self._trial, self._stop_frame = trial + 1, _ENDLESS
        return block
