"""What a run tells those who follow it: the log, the recording, the live view and the progress bar."""

from typing import Any

from msgspec import Struct

from ..deciding.decider import Decider
from ..pixelmap.mapping import PixelMap
from ..sources.block import Block, Sensor

ENDLESS = 1 << 53
"""A number of trials that no run reaches."""


class Setup(Struct, frozen=True, kw_only=True):
    """All that is known before the first frame."""

    sensor: Sensor
    pixel_map: PixelMap
    decider: Decider
    trials: int | None
    """How many trials the run means to take."""
    settings: dict[str, Any]
    """The run's own options, as JSON values."""


class Trial(Struct, frozen=True, gc=False):
    """One row of the log. Floats that are not known are NaN, and integers that do not apply are -1.

    The frames exposed for a trial are `frames + overshoot + lost_frames`.
    """

    trial: int
    first_frame: int
    label: int
    truth: int
    frames: int
    exposure_s: float
    exposure_ppp: float
    photons: int
    confidence: float
    forced: bool
    truncated: bool
    overshoot: int
    """Frames discarded after the stop."""
    lost_frames: int
    gap: bool
    """Frames were lost before the decision. Exposures count only those that arrived."""
    pause_s: float
    """How long the sensor paused between bursts before the decision."""
    latency_s: float
    """From when the deciding frame was due, or failing that when it was sent or read, to the decision."""
    queue_s: float
    link_s: float
    decide_s: float
    """The parts of the latency: due to sent, sent to received, and received to decided."""
    location: int
    onset_frame: int
    onset_earliest: int
    onset_latest: int
    dose: int


class Account(Struct, frozen=True):
    """Where a run's frames went: `sent = used + discarded + lost`."""

    sent: int
    used: int
    discarded: int
    lost: int


class Observer:
    """Follows a run from inside its loop, so `block` and `trial` must take microseconds and never wait."""

    def start(self, setup: Setup) -> None:
        """Called before the first frame is exposed. An error raised here costs no sample."""

    def block(self, block: Block) -> None:
        """Called for every block, after any decision in it has gone out, and before that decision's `trial`."""

    def trial(self, trial: Trial) -> None:
        """Called once a trial's last frame is in."""

    def close(self, account: Account, *, hurry: bool) -> None:
        """Called once after a successful `start`, however the run ends. With `hurry`, return within a second."""
