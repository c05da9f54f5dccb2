"""What a model file says beside its graph: labels, clock, looks and thresholds."""

import itertools
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from ..errors import ModelError
from ..limits import MAX_CLASSES

METADATA_KEY = "photonpipe"
FORMAT_VERSION = 1

Clock = Literal["photons", "frames", "ppp"]
Positive = Annotated[float, Meta(gt=0, le=1e12)]
Share = Annotated[float, Meta(ge=0, le=1)]


class Thresholds(Struct, frozen=True, kw_only=True):
    """One way to stop, and how it did on held-out trials."""

    log_odds: tuple[Annotated[float, Meta(ge=-1e3, le=1e3)], ...]
    """At each knot, the natural log odds of the best answer that end a trial. Linear in log exposure between knots."""
    error: Share
    mean_exposure: Positive
    """With `error`, as measured on the trials that fitted the thresholds. A cost of time chooses by these two."""
    error_bound: Share
    """The 95% upper bound on the error, from trials that fitted nothing."""


class Confirmation(Struct, frozen=True, kw_only=True):
    """When the `confirm` output is looked at. Only it can end a trial. Exposures are on the model's clock.

    Let `lead` be confirm's log odds less fast's at the last confirmation (0 before any), and `then` the exposure
    of that confirmation (0 before any). From the first knot on, a frame is confirmed if either holds:

        exposure >= then + min_wait   and   fast's log odds + lead >= threshold - margin
        exposure >= then * growth + max_wait
    """

    margin: Annotated[float, Meta(ge=-1e3, le=1e3)]
    min_wait: Positive
    growth: Annotated[float, Meta(ge=1, le=1e3)]
    max_wait: Positive


class Metadata(Struct, frozen=True, kw_only=True):
    """Stored as JSON under the key `photonpipe` of the ONNX file's metadata."""

    version: int = FORMAT_VERSION
    labels: Annotated[tuple[str, ...], Meta(min_length=1, max_length=MAX_CLASSES)]
    has_nothing: bool
    """The outputs have one more entry after the labels, for "nothing there"."""
    clock: Clock
    looks: tuple[Positive, ...] | None = None
    """The exposures at which `fast` is looked at, or None for every frame."""
    confirmation: Confirmation | None = None
    knots: Annotated[tuple[Positive, ...], Meta(min_length=1, max_length=1000)]
    """No trial stops before the first knot, and the last is the exposure limit, which forces an answer."""
    family: Annotated[tuple[Thresholds, ...], Meta(min_length=1, max_length=1000)]
    """From strict to lax, in an order that was fixed before the bounds were measured."""
    fixed: tuple[tuple[Positive, Share], ...] = ()
    """The error at some fixed exposures, as (exposure, error), for reports to draw beside the family's curve."""
    held_out_trials: Annotated[int, Meta(ge=0)] = 0
    """How many trials those curves were measured on."""
    default_error: Share
    frame_limit: Annotated[int, Meta(ge=1, le=1 << 40)]
    roughness: Positive | None = None
    """The most that the training scenes differ from pixel to pixel. Far rougher light is taken for hot pixels."""
    notes: dict[str, str] = {}
    """How the model was made, and the credit for its data."""

    def __post_init__(self) -> None:
        for name, exposures in ("knots", self.knots), ("looks", self.looks or ()):
            if any(a >= b for a, b in itertools.pairwise(exposures)):
                raise ValueError(f"the {name} must rise")
        if any(len(thresholds.log_odds) != len(self.knots) for thresholds in self.family):
            raise ValueError("every member of the family needs one threshold a knot")


class _Version(Struct):
    version: int


def parse_metadata(text: str | bytes, name: str) -> Metadata:
    try:
        version = msgspec.json.decode(text, type=_Version).version
        if version != FORMAT_VERSION:
            raise ModelError(f"{name}: the model has format version {version}. Upgrade photonpipe to read it.")
        return msgspec.json.decode(text, type=Metadata)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ModelError(f"{name}: the model's metadata is damaged ({error}). Train or wrap it again.") from None
