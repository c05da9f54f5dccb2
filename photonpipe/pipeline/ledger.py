"""Booking every frame as used, discarded or lost, and writing each trial's row."""

import math

from ..deciding.decider import Decider
from ..deciding.decision import Decision
from ..errors import SourceError
from ..sources.block import NOTHING, UNKNOWN, Block
from .records import Account, Trial

_NAN = math.nan


class Ledger:
    def __init__(self, decider: Decider) -> None:
        self._sensor = sensor = decider.sensor
        self._truths = decider.truths(sensor) if sensor.class_names else range(len(decider.labels))
        self._nothing_truth = decider.nothing_truth
        self._ppp_per_frame = (sensor.ppp_per_frame or _NAN) * decider.pixel_map.bin**2
        self._period_ns = (sensor.frame_period_s or 0) * 1e9
        self._first_frame = self.end_frame = 0
        self.source_trial: int | None = None
        """The trial that the source's next block must belong to."""
        self.ended = True
        """The source is between trials."""
        self.used = self._lost = self._discarded = self.rows = 0
        self._truth, self._exposure_s = UNKNOWN, 0.0
        self._open_trial(0)

    def _open_trial(self, first_frame: int) -> None:
        self.decision: Decision | None = None
        self._trial_first, self._used_before, self._lost_before = first_frame, self.used, self._lost
        self._gap, self._pause_s = False, 0.0
        self._latencies_s = _NAN, _NAN, _NAN, _NAN

    def enter(self, block: Block) -> None:
        """Check that the block follows the one before, so that no frame of another trial or run can be used."""
        missing = block.lost + block.skipped
        if self.source_trial is None:
            self.source_trial = block.trial
            self._first_frame = self._trial_first = self.end_frame = block.first_frame - missing
        if block.trial != self.source_trial or block.first_frame != self.end_frame + missing:
            raise SourceError(
                f"{self._sensor.name}: frame {block.first_frame - missing:,} of trial {block.trial:,} came where "
                f"frame {self.end_frame:,} of trial {self.source_trial:,} was due."
            )
        self.end_frame = block.first_frame + len(block.offsets) - 1
        self.source_trial, self.ended = block.trial + block.last, block.last
        self._lost += block.lost
        if self.decision is None:
            if missing or block.pause_s:
                self._gap |= missing > 0
                self._pause_s += block.pause_s
            if len(block.offsets) > 1 or self.used == self._used_before:
                self._truth, self._exposure_s = block.truth, block.exposure_s

    def decided(self, decision: Decision, block: Block, end: int, received_ns: int, decided_ns: int) -> None:
        """The block's frames before `end` brought a decision."""
        self.decision, self._truth, self._exposure_s = decision, block.truth, block.exposure_s
        due_ns = block.due_ns + (end - 1) * self._period_ns if block.due_ns else _NAN
        sent_ns = block.sent_ns or _NAN
        since_ns = due_ns if block.due_ns else block.sent_ns or received_ns
        queue_ns = (block.sent_ns or received_ns) - due_ns
        self._latencies_s = (
            (decided_ns - since_ns) / 1e9,
            queue_ns / 1e9,
            (received_ns - sent_ns) / 1e9,
            (decided_ns - received_ns) / 1e9,
        )

    def close_trial(self, decision: Decision, end_frame: int) -> Trial:
        """The row of the trial that lasted until `end_frame`, where the next one begins."""
        lost, truth, exposure_s = self._lost - self._lost_before, self._truth, self._exposure_s
        overshoot = end_frame - self._trial_first - (self.used - self._used_before) - lost
        if truth >= 0:
            truth = self._truths[truth] if truth < len(self._truths) else UNKNOWN
        elif truth == NOTHING:
            truth = self._nothing_truth
        extras = decision.location, decision.onset_frame, decision.onset_earliest, decision.onset_latest, decision.dose
        location, onset_frame, onset_earliest, onset_latest, dose = (-1 if extra is None else extra for extra in extras)
        row = Trial(
            self.rows,
            self._trial_first,
            NOTHING if decision.label is None else decision.label,
            truth,
            decision.frames,
            decision.frames * (exposure_s or _NAN),
            decision.frames * self._ppp_per_frame,
            decision.photons,
            decision.confidence,
            decision.forced,
            decision.truncated,
            overshoot,
            lost,
            self._gap,
            self._pause_s,
            *self._latencies_s,
            location,
            onset_frame,
            onset_earliest,
            onset_latest,
            dose,
        )
        self.rows += 1
        self._discarded += overshoot
        self._open_trial(end_frame)
        return row

    def pass_over(self) -> None:
        """The frames since the last row make no trial."""
        booked = self.used - self._used_before + self._lost - self._lost_before
        self._discarded += self.end_frame - self._trial_first - booked
        self._open_trial(self.end_frame)

    def account(self) -> Account:
        return Account(self.end_frame - self._first_frame, self.used, self._discarded, self._lost)
