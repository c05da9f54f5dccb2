"""From frames in the dark, and in even light, to a calibration."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import median_filter
from scipy.special import pdtrik

from ..errors import CalibrationError, SourceError
from ..kernels import F64, U16, U32, Bools, lean_kernel
from ..sources.events import check_block
from ..sources.source import Source, Start
from .calibration import Calibration

SILENCE_LIMIT_S = 30.0
MIN_FRAMES = 100
HOT_FACTOR = 10
"""A pixel is hot above this many times the typical dark rate."""
GOOD_GAINS = 0.25, 4.0
FLAT_COUNTS = 30, 400
"""A pixel's counts in a flat field: the fewest that tell a dead pixel from an unlucky one, and plenty."""
_CHANCE = 1e-6  # Of taking a good pixel for a hot one.


@dataclass(frozen=True, eq=False)
class Stack:
    """Frames summed. In binary frames, the counts are corrected for the photons that shared a frame."""

    name: str
    counts: F64
    frames: int
    binary: bool
    exposure_s: float | None


def stack_frames(
    source: Source, frames: int, *, mean_count: float = np.inf, progress: Callable[[int], object] = lambda frames: None
) -> Stack:
    """Sum this many frames, or fewer if the source ends or its pixels reach `mean_count` first."""
    sensor, taken, photons, exposure_s = source.sensor, 0, 0.0, 0.0
    counts = np.zeros(sensor.pixels)
    source.control(Start(None))
    while taken < frames and (photons < mean_count * sensor.pixels or taken < MIN_FRAMES):
        try:
            block = source.read(SILENCE_LIMIT_S)
        except EOFError:
            break
        if block is None:
            raise SourceError(f"{sensor.name}: no frame came for {SILENCE_LIMIT_S:.0f} s. Check that it is exposing.")
        check_block(block, sensor)
        used = min(block.frames, frames - taken)
        photons += _add_events(block.pixels[: block.offsets[used]], block.counts, counts)
        taken, exposure_s = taken + used, exposure_s + used * block.exposure_s
        progress(used)
    if taken < MIN_FRAMES:
        raise CalibrationError(f"{sensor.name}: {taken} frames are too few to calibrate. Take {MIN_FRAMES} or more.")
    if sensor.binary:
        counts = -taken * np.log1p(-np.minimum(counts, taken - 0.5) / taken)
    return Stack(sensor.name, counts.reshape(sensor.shape), taken, sensor.binary, exposure_s / taken or None)


@lean_kernel
def _add_events(pixels: U32, counts: U16 | None, image: F64) -> float:
    photons = 0.0
    for event in range(len(pixels)):
        count = 1.0 if counts is None else float(counts[event])
        image[pixels[event]] += count
        photons += count
    return photons


def from_dark(dark: Stack) -> Calibration:
    """Dark rates and hot pixels. Frames that show a scene are refused, or the scene would be masked as hot."""
    typical = float(np.median(dark.counts))
    if (_surroundings(dark.counts) > _ceiling(3 * max(typical, 1))).mean() > 0.01:
        raise CalibrationError(
            f"{dark.name}: these frames show a scene, so they are not dark. Cap the lens. "
            "If there are no dark frames, --uncapped finds the hot pixels that stand out from the scene."
        )
    for _ in range(3):  # The median is 0 when counts are few, so go on to the mean of the pixels that are not hot.
        threshold = max(HOT_FACTOR * typical, float(_ceiling(2 * typical)))
        good = dark.counts[dark.counts <= threshold]
        typical = float(good.mean())
    # Hot pixels that stayed under the threshold still repeat more often than chance.
    repeats = np.maximum(good.round() * (good.round() - 1), 0).sum() / 2
    if threshold > HOT_FACTOR * typical and repeats > _ceiling(4 * good.size * typical**2 / 2):
        raise CalibrationError(
            f"{dark.name}: {dark.frames:,} frames are too few to find every hot pixel. Take ten times as many."
        )
    bad = dark.counts > threshold
    counts = np.where(bad, dark.counts, typical + (dark.counts - typical) * _real_share(dark, typical, good))
    return Calibration(
        bad=bad,
        dark_per_frame=(counts / dark.frames).astype(np.float32),
        exposure_s=dark.exposure_s,
        notes={"dark": f"{dark.frames} frames of {dark.name}"},
    )


def from_scenes(lit: Stack) -> Calibration:
    """Hot pixels alone: those over twice as bright as their surroundings. The scenes must vary, or be smooth."""
    around = np.maximum(_surroundings(lit.counts), np.median(lit.counts)) + 0.5
    return Calibration(bad=lit.counts > _ceiling(2 * around), notes={"lit": f"{lit.frames} frames of {lit.name}"})


def with_flat_field(calibration: Calibration, flat: Stack) -> Calibration:
    """Add gains and dead pixels. Each colour channel is compared with its own mean."""
    if flat.counts.shape != calibration.shape:
        raise CalibrationError(f"{flat.name}: the flat field comes from a sensor of another size. Use the same one.")
    signal = flat.counts.copy()
    if calibration.dark_per_frame is not None:
        longer = flat.exposure_s / calibration.exposure_s if flat.exposure_s and calibration.exposure_s else 1.0
        signal -= calibration.dark_per_frame * (longer * flat.frames)
    gain, bad = np.ones(calibration.shape, np.float32), calibration.bad.copy()
    for channel in range(calibration.shape[2]):
        gain[..., channel], bad[..., channel] = _gains(flat, channel, signal[..., channel], bad[..., channel])
    notes = calibration.notes | {"flat": f"{flat.frames} frames of {flat.name}"}
    return Calibration(bad, gain, calibration.dark_per_frame, calibration.exposure_s, notes)


def _gains(flat: Stack, channel: int, signal: F64, masked: Bools) -> tuple[F64, Bools]:
    level = float(np.median(signal[~masked]))
    if level < FLAT_COUNTS[0]:
        raise CalibrationError(
            f"{flat.name}: the flat field has {max(level, 0):.0f} counts a pixel above the dark, and needs "
            f"{FLAT_COUNTS[0]}. Give it more light, or more --frames."
        )
    if flat.binary and level > 3 * flat.frames:
        raise CalibrationError(f"{flat.name}: the flat field fires nearly every pixel in every frame. Dim the light.")
    bad = masked | (signal < GOOD_GAINS[0] * level) | (signal > GOOD_GAINS[1] * level)
    if (_surroundings((bad & ~masked)[..., None].astype(np.float64)) > 0).mean() > 0.05:
        raise CalibrationError(f"{flat.name}: the flat field is far from even. Show the sensor a plain, lit surface.")
    counts, mean = flat.counts[..., channel][~bad].mean(), signal[~bad].mean()
    return np.where(bad, 0, 1 + _real_share(flat, counts, signal[~bad]) * (signal / mean - 1)), bad


def _real_share(stack: Stack, mean_count: float, values: F64) -> float:
    """The share of the values' variance that shot noise cannot explain. A test would take the rest for evidence."""
    shot_variance = stack.frames * np.expm1(mean_count / stack.frames) if stack.binary else mean_count
    return float(1 - shot_variance / values.var()) if values.var() > shot_variance else 0.0


def _surroundings(image: F64) -> F64:
    """The median of 3x3 pixels, which a lone pixel, row or column does not move."""
    return np.asarray(median_filter(image, size=(3, 3, 1), mode="mirror"))


def _ceiling(expected: F64 | float) -> F64:
    """A count that a Poisson variable of this mean all but never passes, and 3 at least."""
    levels, places = np.unique(expected, return_inverse=True)  # The inversion is slow, and counts repeat.
    return np.asarray(np.fmax(np.ceil(pdtrik(1 - _CHANCE, levels)) + 0.5, 3.5)[places].reshape(np.shape(expected)))
