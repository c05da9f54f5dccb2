"""The answer that ends a trial."""

from msgspec import Struct


class Decision(Struct, frozen=True, gc=False, omit_defaults=True, repr_omit_defaults=True):
    """It depends on the photons alone, so a replay gives an equal one."""

    label: int | None
    """The class's index, or None for "nothing there"."""
    frames: int
    """The frames that were used."""
    photons: int
    confidence: float
    """The posterior probability of the answer."""
    forced: bool
    """The exposure limit ended the trial, not the evidence."""
    truncated: bool = False
    """The frames ran out before the test stopped, so the label is only the best guess so far."""
    location: int | None = None
    """Where a search found its target."""
    onset_frame: int | None = None
    """The frame at which a watched scene most probably appeared, and below, its 95% credible interval."""
    onset_earliest: int | None = None
    onset_latest: int | None = None
    dose: int | None = None
    """Lit pixel-frames, where the pixel gate is in use."""
