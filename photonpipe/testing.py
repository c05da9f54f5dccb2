"""The contract test that every source passes, ours and a third party's alike. It needs no test framework."""

import time
from collections.abc import Callable

import numpy as np

from .errors import SourceError
from .sources.block import NOTHING, UNKNOWN, Block, Sensor
from .sources.events import check_block
from .sources.source import Gate, Source, Start, Stop

_SLACK_S = 1.0  # What `read` may take beyond its time-out, and `control` or `close` in all.


class ContractError(AssertionError):
    """A source broke a promise of `photonpipe.sources.source.Source`."""


def check_source(open_source: Callable[[], Source], *, trials: int = 3, patience_s: float = 30.0) -> int:
    """Drive fresh sources as a run would, and raise `ContractError` at the first fault. Gives the frames checked.

    `open_source` is called twice, the second time after the first source has closed. Trials are stopped in turn at
    once, a few frames ahead, and at a frame that has passed. `patience_s` is the longest that a trial may take.
    """
    with open_source() as source:
        _require(isinstance(source, Source), "a source must be a subclass of Source")
        _require(isinstance(getattr(source, "sensor", None), Sensor), "`sensor` must be a Sensor once it is open")
        reader = _Reader(source, patience_s)
        source.control(Start(trials))
        for trial in range(trials):
            if not (reader.read_trial((0, 5, -1)[trial % 3]) if source.sensor.triggered else reader.read_on()):
                break
        _require(reader.frames > 0, "it gave no frame")
        _check_closing(source)
    with open_source() as source:
        source.control(Start(None))
        _Reader(source, patience_s).next_block(time.monotonic() + patience_s)
        _check_closing(source)  # This time in the middle of a trial.
    return reader.frames


class _Reader:
    """Checks each block against those before it."""

    def __init__(self, source: Source, patience_s: float) -> None:
        self._source, self._sensor, self._patience_s = source, source.sensor, patience_s
        self.trial = self.frames = self._end_frame = 0
        self._previous: tuple[Block, bytes] | None = None

    def read_on(self) -> bool:
        """A few blocks of a source without trials, which is never stopped. Gives False if it has ended."""
        deadline_s = time.monotonic() + self._patience_s
        return all(self.next_block(deadline_s) is not None for _ in range(3))

    def read_trial(self, hold_frames: int) -> bool:
        """Gives False if the source has ended."""
        deadline_s, stop_frame, begun = time.monotonic() + self._patience_s, None, False
        while (block := self.next_block(deadline_s)) is not None:
            begun = True
            early = stop_frame is None or block.first_frame < stop_frame
            _require(not (block.skipped and early), "it skipped frames that no Stop had given up")
            if block.last:
                self.trial += 1
                return True
            if stop_frame is None and block.frames:
                # Neither a Stop for a trial that is over nor a gate that it cannot work may upset it.
                if self.trial:
                    self._send(Stop(self.trial - 1, 0))
                self._send(Gate(self.trial, np.ones(self._sensor.pixels, np.bool_)))
                if hold_frames > 0 and (block := self.next_block(deadline_s)) is not None:
                    _require(not block.skipped, "it obeyed a Stop that was meant for an earlier trial")
                    if block.last:
                        self.trial += 1
                        return True
                stop_frame = max(self._end_frame + hold_frames, 0)
                self._send(Stop(self.trial, stop_frame))
        _require(not begun, "it ended inside a trial, with no block marked `last`")
        _require(self.next_block(deadline_s) is None, "it gave a block after EOFError")
        return False

    def next_block(self, deadline_s: float) -> Block | None:
        """None at the end of the source. Polls with no time-out, as a server does, and waits by turns."""
        timeout_s = 0.0
        while (began_s := time.monotonic()) < deadline_s:
            try:
                block = self._source.read(timeout_s)
            except EOFError:
                return None
            if block is not None:
                self._check(block)
                return block
            _require(time.monotonic() - began_s < timeout_s + _SLACK_S, "`read` waited far past its time-out")
            timeout_s = 0.05
        raise ContractError(f"The source breaks its contract: trial {self.trial} did not end, or gave no block.")

    def _send(self, message: Stop | Gate) -> None:
        began_s = time.monotonic()
        self._source.control(message)
        _require(time.monotonic() - began_s < _SLACK_S, "`control` must not wait")

    def _check(self, block: Block) -> None:
        try:
            check_block(block, self._sensor)
        except SourceError as error:
            raise ContractError(f"The source breaks its contract: {error}") from None
        expected = self._end_frame + block.lost + block.skipped
        _require(block.trial == self.trial, f"a block of trial {block.trial} came during trial {self.trial}")
        _require(min(block.lost, block.skipped) >= 0, "`lost` and `skipped` cannot be negative")
        _require(block.first_frame == expected, f"a block starts at frame {block.first_frame}, not at {expected}")
        _require(0 <= block.exposure_s < np.inf and 0 <= block.pause_s < np.inf, "times must be finite, and 0 or more")
        _require(block.due_ns <= time.perf_counter_ns(), "a block came before it was due")
        classes = len(self._sensor.class_names) or np.inf
        _require(block.truth in (UNKNOWN, NOTHING) or 0 <= block.truth < classes, f"truth {block.truth} is no class")
        if self._sensor.binary:
            frames = np.repeat(np.arange(block.frames), np.diff(block.offsets))
            once = np.unique(frames * self._sensor.pixels + block.pixels).size == block.pixels.size
            _require(once and (block.counts is None or (block.counts == 1).all()), "a binary pixel counted twice")
        if self._previous is not None:
            _require(_content(self._previous[0]) == self._previous[1], "it reused the arrays of an earlier block")
        self._previous = block, _content(block)
        self._end_frame, self.frames = block.end_frame, self.frames + block.frames


def _content(block: Block) -> bytes:
    return b"".join(array.tobytes() for array in (block.offsets, block.pixels, block.counts) if array is not None)


def _check_closing(source: Source) -> None:
    began_s = time.monotonic()
    source.close()
    _require(time.monotonic() - began_s < 1 + _SLACK_S, "`close` must return within a second")
    source.close()


def _require(holds: bool | np.bool_, fault: str) -> None:
    if not holds:
        raise ContractError(f"The source breaks its contract: {fault}.")
