"""Stops a run whose light looks like hot pixels, of which a network would make confident nonsense.

Optics spread a scene over neighbouring pixels, and a hot pixel fires alone. For a square of pixels a, b above c, d,
the twist `a - b - c + d` is near zero in a scene, even along an edge, and as large as the pixel where one is hot.
Roughness is `sum(twist**2) / sum(a**2 + b**2 + c**2 + d**2)` over all squares: 0 for flat light and 1 for lone points.
"""

import logging
import math

import numpy as np
from numpy.typing import ArrayLike

from ..errors import CalibrationError
from ..kernels import F64, U16, U32, Bools, bind, lean_kernel
from ..sources.block import NO_COUNTS, Block, Sensor
from .mapping import DROPPED, PixelMap

_MARGIN = 1.25  # Over the roughest known scene, for those that were not among them.
_SIGMAS = 7.0  # The tail is far heavier than a Gaussian's.
_FEW_PAIRS = 8.0  # Keeps the noise from being judged nil while no two photons have been neighbours.
_AFTERPULSES = 0.05  # The share of photons that may repeat their pixel for that reason.
_WINDOW_SCALE = 256  # A window of this * sqrt(pixels) photons holds the same number of pairs on any sensor.
_REST_WINDOWS = 7
_REST_PHOTONS_A_PIXEL = 16  # A large sensor fills a window in few frames, so it can rest for more of them.
_OPENINGS = 32
_FEW_PHOTONS = 8
_DARK_SHARES = 0.1, 0.9  # From the first on, a network errs measurably more. Past the second, there is no scene.
_DARK_COUNTS = 500  # The share is judged once this many are due.
_SMOOTHEST = 0.01


def roughness(scenes: ArrayLike) -> float:
    """The roughness of the roughest of these (N, H, W, C) expected counts, in any unit."""
    most = _SMOOTHEST
    for scene in np.asarray(scenes):
        rates = scene.astype(np.float64)
        a, b, c, d = rates[:-1, :-1], rates[:-1, 1:], rates[1:, :-1], rates[1:, 1:]
        if (energy := (a * a + b * b + c * c + d * d).sum()) > 0:
            most = max(most, float(np.square(a - b - c + d).sum() / energy))
    return most


class Guard:
    """Tests a window of photons against the roughness that scenes may have, rests, and tests again."""

    def __init__(self, sensor: Sensor, pixel_map: PixelMap, roughness: float | None) -> None:
        """With no `roughness` to test against, it only refuses a sensor that is known to have hot pixels."""
        if sensor.has_hot_pixels and not pixel_map.calibrated:
            raise CalibrationError(
                f"{sensor.name}: this sensor has hot pixels, which would give confident wrong answers. "
                "Run `photonpipe calibrate SOURCE --out CALIBRATION.h5`, then pass --calibration CALIBRATION.h5."
            )
        self._name, self._calibrated = sensor.name, pixel_map.calibrated
        used = (pixel_map.targets != DROPPED).reshape(sensor.shape)
        limit = math.inf if roughness is None else _MARGIN * roughness
        self._recent, self._openings = _Picture(used, limit), _Picture(used, limit)
        self._opening_hashes: set[int] = set()
        # Photons outside the region count towards a window too, so it is that much longer. Nothing is rougher than 1.
        self._window = int(_WINDOW_SCALE * sensor.pixels / math.sqrt(used.sum())) if limit < 1 else 0
        self._rest = max(_REST_WINDOWS * self._window, _REST_PHOTONS_A_PIXEL * sensor.pixels)
        self._used, self._frames, self._photons = used.ravel(), 0, 0
        dark = pixel_map.dark_per_frame
        self._dark_per_frame = float(dark[self._used].sum()) if dark.size else 0.0
        self._seen = 0
        self._tripped = False

    def inspect(self, block: Block) -> None:
        """Take a checked block once, before the decider does. Having raised `CalibrationError`, it always will."""
        if block.gate is not None and not block.gate.all():
            self._window = 0  # A gate cuts the scene into pieces, which may be as rough as anything.
        if self._dark_per_frame:
            self._weigh_darkness(block)
        events = len(block.pixels)
        room = self._window - self._seen
        if events and room > 0:
            pixels, counts = block.pixels, NO_COUNTS if block.counts is None else block.counts
            if events > room:  # Whole frames only, since part of one would show the scene cut off.
                end = block.offsets[block.offsets.searchsorted(room)]
                pixels, counts = pixels[:end], counts[:end]
            self._tripped |= self._recent.is_rough_with(pixels, counts)
            if self._seen == 0 and len(self._opening_hashes) < _OPENINGS:
                self._compare_opening(block)
        if self._tripped:
            raise CalibrationError(self._complaint())
        self._seen += events
        if self._seen > self._window + self._rest:
            self.forget()

    def forget(self) -> None:
        """Open a new window. Call this wherever frames that were inspected may come again, as they would look hot."""
        if self._seen and self._window:
            self._recent.clear()
            self._seen = 0

    def _compare_opening(self, block: Block) -> None:
        """Stuck pixels can end a trial in one binary frame, where none repeats. So distinct first frames add up."""
        events, hashes = block.offsets[1], self._opening_hashes
        if events >= _FEW_PHOTONS and (block.counts is None or block.counts[:events].max() == 1):
            pixels = block.pixels[:events]
            if (key := hash(pixels.tobytes())) not in hashes:
                hashes.add(key)
                self._tripped |= self._openings.is_rough_with(pixels, NO_COUNTS)

    def _weigh_darkness(self, block: Block) -> None:
        """Warn, once, if the scenes are too dim for the dark counts. A model may have been made for that."""
        used = self._used[block.pixels]
        self._photons += int(used.sum() if block.counts is None else block.counts[used].sum())
        self._frames += block.frames
        if (dark := self._dark_per_frame * self._frames) >= _DARK_COUNTS:
            self._dark_per_frame = 0.0
            if _DARK_SHARES[0] < (share := dark / max(self._photons, 1)) < _DARK_SHARES[1]:
                logging.getLogger("photonpipe").warning(
                    f"{self._name}: {share:.0%} of the counts are dark counts. Unless the model was made for that, its "
                    "error rate may not hold. Give the scene more light, or train with a higher --dark-share."
                )

    def _complaint(self) -> str:
        remedy = (
            "The calibration does not cover them: run `photonpipe calibrate` again"
            if self._calibrated
            else "Run `photonpipe calibrate` on dark frames or on a mask, then pass --calibration"
        )
        return (
            f"{self._name}: lone pixels are far brighter than in any scene that the model knows. They look hot, and "
            f"would give confident wrong answers. {remedy}. If the scene itself is that fine, train on such scenes."
        )


class _Picture:
    """Photons summed, with the running sums of `_excess`."""

    def __init__(self, used: Bools, limit: float) -> None:
        squares = np.zeros_like(used)
        squares[:-1, :-1] = used[:-1, :-1] & used[:-1, 1:] & used[1:, :-1] & used[1:, 1:]
        _, width, channels = used.shape
        self._image, self._sums = np.zeros(used.size, np.uint32), np.zeros(4)
        self._state = squares.ravel(), width * channels, channels, limit, self._image, self._sums
        self._excess = bind(_excess, np.empty(0, np.uint32), NO_COUNTS, *self._state)

    def is_rough_with(self, pixels: U32, counts: U16) -> bool:
        return self._excess(pixels, counts, *self._state) > _SIGMAS

    def clear(self) -> None:
        self._image.fill(0)
        self._sums.fill(0)


@lean_kernel
def _excess(
    pixels: U32, counts: U16, squares: Bools, row: int, column: int, limit: float, image: U32, sums: F64
) -> float:
    """Add events to the image. Gives `twist - limit * energy` in standard deviations of a smooth scene's.

    Products of counts are taken over pairs of distinct photons, `n * (n - 1)` for `n**2`, which frees them of shot
    noise's bias. `near` takes pairs in different pixels of a square: it measures the energy without the hot pixels.
    """
    twist, energy, near, photons = sums[0], sums[1], sums[2], sums[3]
    for event in range(len(pixels)):
        pixel, count = np.int64(pixels[event]), float(counts[event]) if len(counts) else 1.0
        same = count * (2.0 * image[pixel] + count - 1)
        for down in -row, row:
            for right in -column, column:
                corner = pixel + min(down, 0) + min(right, 0)
                if corner >= 0 and squares[corner]:
                    beside = float(image[pixel + down]) + float(image[pixel + right])
                    across = float(image[pixel + down + right])
                    twist += same + 2 * count * (across - beside)
                    energy += same
                    near += 2 * count * (across + beside) / 3
                    photons += count
        image[pixel] += np.uint32(count)
    sums[0], sums[1], sums[2], sums[3] = twist, energy, near, photons
    # A photon lies in four squares. A pair's weights, squared and summed over its offsets, are 2 * (1 + 1 + 1/4).
    noise = math.sqrt(4.5 * (near / 4 + _FEW_PAIRS))
    return float(twist - limit * energy - 2 * _AFTERPULSES * photons) / 4 / noise
