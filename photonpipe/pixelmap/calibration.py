"""What is known of each pixel of one sensor."""

from dataclasses import dataclass, field

import numpy as np

from ..errors import InputError
from ..kernels import F32, Bools
from ..sources.block import Shape

GAIN_LIMITS = 0.01, 100.0
"""A good pixel's gain lies between these, which bounds the weight of a photon."""


@dataclass(frozen=True, eq=False)
class Calibration:
    """Every array is (height, width, channels). One without its last axis is taken for a single channel."""

    bad: Bools
    """True for the pixels to leave out."""
    gain: F32 | None = None
    """The flat field: each pixel's sensitivity over that of the average good pixel."""
    dark_per_frame: F32 | None = None
    """The counts that each pixel expects in a frame with no light."""
    exposure_s: float | None = None
    """The exposure of those frames, if the source knew it."""
    notes: dict[str, str] = field(default_factory=dict)
    """Where the figures came from."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "bad", np.atleast_3d(np.asarray(self.bad, np.bool_)))
        for name in "gain", "dark_per_frame":
            if getattr(self, name) is not None:
                values = np.atleast_3d(np.asarray(getattr(self, name), np.float32))
                if values.shape != self.bad.shape or not (np.isfinite(values) & (values >= 0)).all():
                    raise InputError(f"A calibration's {name} needs a finite value of 0 or more for each pixel.")
                object.__setattr__(self, name, values)
        if self.exposure_s is not None and not 0 < self.exposure_s < np.inf:
            raise InputError(f"A calibration's exposure must be above zero, not {self.exposure_s}.")
        low, high = GAIN_LIMITS
        if self.gain is not None and not (self.bad | ((low <= self.gain) & (self.gain <= high))).all():
            raise InputError(f"A calibration's gains must lie between {low} and {high}. Mark the other pixels bad.")

    @property
    def shape(self) -> Shape:
        height, width, channels = self.bad.shape
        return height, width, channels

    @property
    def response(self) -> F32:
        """The gain, or 1 without a flat field, and 0 for a bad pixel."""
        return np.where(self.bad, 0, 1 if self.gain is None else self.gain).astype(np.float32)

    @property
    def dark_rate_hz(self) -> F32 | None:
        if self.dark_per_frame is None or self.exposure_s is None:
            return None
        return self.dark_per_frame / np.float32(self.exposure_s)

    def __str__(self) -> str:
        lines = [f"Bad pixels: {self.bad.sum():,} of {self.bad.size:,} ({self.bad.mean():.2%})"]
        if self.dark_per_frame is not None:
            dark = self.dark_per_frame[~self.bad].mean()
            rate = f" ({dark / self.exposure_s:.3g} a second)" if self.exposure_s else ""
            lines.append(f"Dark counts: {dark:.3g} a frame{rate} in the average good pixel")
        spread = "not measured" if self.gain is None else f"the gains spread by {self.gain[~self.bad].std():.1%}"
        return "\n".join([*lines, f"Flat field: {spread}"])
