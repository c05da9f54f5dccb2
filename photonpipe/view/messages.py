"""What a run tells the page. Each message is whole in itself, so losing one costs nothing but its moment.

A message is two ZeroMQ parts: its topic, and JSON in which `bytes` are little-endian uint32 in base64.
"""

from msgspec import Struct

TOPICS = (b"scene", b"trace", b"status")
MAX_FEED_BYTES = 32 << 20


class Photons(Struct, frozen=True):
    """A sample of events."""

    pixels: bytes
    counts: bytes | None
    """None for one photon each."""


class Scene(Struct, frozen=True, kw_only=True):
    """Topic `scene`: what stays the same through a run."""

    run: str
    sensor: str
    shape: tuple[int, int, int]
    frame_period_s: float | None
    roi: tuple[int, ...]
    bad_pixels: bytes
    bad_pixel_count: int
    labels: tuple[str, ...]
    model: str
    error: float | None
    trials: int | None


class Step(Struct, frozen=True):
    """The evidence after a trial's first `frames`, and the photons since the step before."""

    frames: int
    photons: int
    """In the good pixels of the region."""
    arrived: Photons
    classes: list[int]
    log_posteriors: list[float]
    """Of `classes`, which are the leading ones where there are many."""
    threshold: float


class Outcome(Struct, frozen=True):
    """The columns of a log's row that the page shows."""

    trial: int
    label: int
    truth: int
    frames: int
    photons: int
    confidence: float
    forced: bool
    truncated: bool
    gap: bool


class Trace(Struct, frozen=True):
    """Topic `trace`: one trial, step by step. A slow one is sent again as it grows, with no outcome until it ends."""

    run: str
    number: int
    steps: list[Step]
    outcome: Outcome | None


class Totals(Struct):
    """Kept by the run itself, so they are exact however many messages are lost. Truncated trials count apart."""

    trials: int = 0
    truncated: int = 0
    labelled: int = 0
    wrong: int = 0
    frames: int = 0
    photons: int = 0
    exposure_s: float = 0.0
    exposure_ppp: float = 0.0
    lost_frames: int = 0
    sent_frames: int = 0


class Status(Struct, frozen=True, kw_only=True):
    """Topic `status`: how the run stands."""

    run: str
    elapsed_s: float
    ended: bool
    totals: Totals
    latest: list[Outcome]
    latencies_s: list[float]
    arrived: Photons
