"""The closed loop: blocks from a source go to a decider, and its decisions stop the exposure."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from ..deciding.decider import Decider
from ..deciding.decision import Decision
from ..errors import CalibrationError, PhotonpipeError
from ..sources.block import Block
from ..sources.events import check_block
from ..sources.source import Gate, Source, Start, Stop
from .interrupts import Interrupts
from .ledger import Ledger
from .records import Observer

_READ_TIMEOUT_S = 0.1
_DRAIN_S = 0.5
_NO_FRAMES = Decision(None, 0, 0, 0.0, forced=False, truncated=True)


@dataclass
class Loop:
    source: Source
    decider: Decider
    advance: Callable[[Block, int], tuple[int, Decision | None]]
    """The decider's own, or something that watches it work."""
    observers: Sequence[Observer]
    trials: int | None
    hold_frames: int
    on_decision: Callable[[Decision], object] | None
    ledger: Ledger = field(init=False)

    def __post_init__(self) -> None:
        self.ledger = Ledger(self.decider)
        self._interrupts = Interrupts()

    def decisions(self) -> Generator[Decision, None, None]:
        with self._interrupts as interrupts:
            try:
                for decision in self._follow():
                    interrupts.held = False
                    yield decision
                    interrupts.held = True
            except GeneratorExit:
                with suppress(PhotonpipeError, EOFError):
                    self._drain()
                self._abandon_trial()
                raise
            except CalibrationError:
                self._abandon_trial(trusted=False)
                raise
            except BaseException:
                self._abandon_trial()
                raise

    def _follow(self) -> Iterator[Decision]:
        source, decider, ledger, interrupts = self.source, self.decider, self.ledger, self._interrupts
        triggered, guard = source.sensor.triggered, decider.guard
        source.control(Start(self.trials if triggered else None))
        self._send_gate()
        while ledger.rows != self.trials:
            if interrupts.pending:
                interrupts.deliver()
            try:
                block = source.read(_READ_TIMEOUT_S)
            except EOFError:
                yield from self._end_trial(expected=False)
                return
            if block is None:
                continue
            received_ns = time.perf_counter_ns()
            check_block(block, source.sensor)
            ledger.enter(block)
            decision, end = None, 0
            try:
                if ledger.decision is None:
                    if guard is not None:
                        guard.inspect(block)
                    decision, end = self._take(block, 0, received_ns)
            finally:
                for observer in self.observers:
                    observer.block(block)
            while decision is not None:
                yield decision
                decision = None
                if not triggered:  # The next test begins at the next frame.
                    self._write_row(block.first_frame + end)
                    if end < block.frames and ledger.rows != self.trials:
                        decision, end = self._take(block, end, received_ns)
            if block.last and ledger.rows != self.trials:
                yield from self._end_trial(expected=triggered and not decider.free_running)
        ledger.pass_over()

    def _take(self, block: Block, start: int, received_ns: int) -> tuple[Decision | None, int]:
        end, decision = self.advance(block, start)
        self.ledger.used += end - start
        if decision is not None:
            self.ledger.decided(decision, block, end, received_ns, time.perf_counter_ns())
            if self.source.sensor.triggered:
                self.source.control(Stop(block.trial, block.first_frame + end + self.hold_frames))
            if self.on_decision is not None:
                self.on_decision(decision)
        elif self.decider.wanted_gate is not None:
            self._send_gate(block.trial)
        return decision, end

    def _send_gate(self, trial: int | None = None) -> None:
        if (lit := self.decider.wanted_gate) is not None:
            self.decider.wanted_gate = None
            self.source.control(Gate((self.ledger.source_trial or 0) if trial is None else trial, lit))

    def _end_trial(self, *, expected: bool) -> Iterator[Decision]:
        """The source has ended the trial. One that was `expected` gets a row even if it had no frames."""
        ledger, unfinished = self.ledger, None
        if ledger.decision is None:
            ledger.decision = unfinished = self.decider.conclude() or (_NO_FRAMES if expected else None)
        elif self.decider.free_running:
            self.decider.conclude()  # It would wait for the scene to go.
        self._write_row(ledger.end_frame)
        if unfinished is not None:
            if self.on_decision is not None:
                self.on_decision(unfinished)
            yield unfinished

    def _write_row(self, end_frame: int) -> None:
        if self.ledger.decision is None:
            self.ledger.pass_over()
        else:
            row = self.ledger.close_trial(self.ledger.decision, end_frame)
            for observer in self.observers:
                observer.trial(row)
        self.decider.reset()
        self._send_gate()

    def _drain(self) -> None:
        """Read a stopped trial to its end, so that its row is whole and the source is fit for another run."""
        ledger, trial, deadline_s = self.ledger, self.ledger.source_trial, time.monotonic() + _DRAIN_S
        if not self.source.sensor.triggered or ledger.decision is None or ledger.ended:
            return
        while ledger.source_trial == trial and time.monotonic() < deadline_s:
            if (block := self.source.read(_READ_TIMEOUT_S)) is not None:
                check_block(block, self.source.sensor)
                ledger.enter(block)
                for observer in self.observers:
                    observer.block(block)

    def _abandon_trial(self, *, trusted: bool = True) -> None:
        """However the run ends, the exposure stops, and what was measured of the last trial is kept."""
        ledger = self.ledger
        with suppress(PhotonpipeError):
            if self.source.sensor.triggered and not ledger.ended:
                self.source.control(Stop(ledger.source_trial or 0, 0))
        with suppress(PhotonpipeError):
            if ledger.decision is None and trusted:
                ledger.decision = self.decider.conclude()
            self._write_row(ledger.end_frame)
