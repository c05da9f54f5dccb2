"""Stops a run whose light looks like hot pixels, of which a network would make confident nonsense.

Optics spread a scene over neighbouring pixels, and a hot pixel fires alone. For a square of pixels a, b above c, d,
the twist `a - b - c + d` is near zero in a scene, even along an edge, and as large as the pixel where one is hot.
Roughness is `sum(twist**2) / sum(a**2 + b**2 + c**2 + d**2)` over all squares: 0 for flat light and 1 for lone points.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from ..errors import CalibrationError
from ..kernels import F64, U16, U32, Bools, lean_kernel
from ..sources.block import Block, Sensor
from .mapping import DROPPED, PixelMap

_MARGIN = 1.25  # Over the roughest known scene, for those that were not among them.
_SIGMAS = 7.0  # The tail is far heavier than a Gaussian's. bench/guard_alarms.py measures it.
_FEW_PAIRS = 8.0  # Keeps the noise from being judged nil while no two photons have been neighbours.
_AFTERPULSES = 0.05  # The share of photons that may repeat their pixel for that reason.
_WINDOW_SCALE = 256  # A window of this * sqrt(pixels) photons holds the same number of pairs on any sensor.
_REST_WINDOWS = 7
_SMOOTHEST = 0.01
_ONE_EACH = np.empty(0, np.uint16)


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
    """Tests a window of photons against the roughness that scenes may have, rests for seven windows, and tests again."""

    def __init__(self, sensor: Sensor, pixel_map: PixelMap, roughness: float | None) -> None:
        """With no `roughness` to test against, it only refuses a sensor that is known to have hot pixels."""
        if sensor.has_hot_pixels and not pixel_map.calibrated:
            raise CalibrationError(
                f"{sensor.name}: this sensor has hot pixels, which would give confident wrong answers. "
                "Run `photonpipe calibrate SOURCE --out CALIBRATION.h5`, then pass --calibration CALIBRATION.h5."
            )
        self._name, self._calibrated = sensor.name, pixel_map.calibrated
        self._limit = math.inf if roughness is None else _MARGIN * roughness
        self._strides = sensor.width * sensor.channels, sensor.channels
        used = (pixel_map.targets != DROPPED).reshape(sensor.shape)
        squares = np.zeros_like(used)
        squares[:-1, :-1] = used[:-1, :-1] & used[:-1, 1:] & used[1:, :-1] & used[1:, 1:]
        self._squares = squares.ravel()
        # Photons outside the region count towards a window too, so it is that much longer.
        self._window = int(_WINDOW_SCALE * sensor.pixels / math.sqrt(used.sum()))
        self._image = np.zeros(sensor.pixels, np.uint32)
        self._sums = np.zeros(4)
        self._seen = 0
        self._tripped = False
        self._is_rough(np.empty(0, np.uint32), _ONE_EACH)  # Compiles the kernel.

    def inspect(self, block: Block) -> None:
        """Take a checked block once, before the decider does. Having raised `CalibrationError`, it always will."""
        events = len(block.pixels)
        room = self._window - self._seen
        if events and room > 0 and self._limit < 1:
            pixels, counts = block.pixels, _ONE_EACH if block.counts is None else block.counts
            if events > room:  # Whole frames only, since part of one would show the scene cut off.
                end = block.offsets[block.offsets.searchsorted(room)]
                pixels, counts = pixels[:end], counts[:end]
            self._tripped |= self._is_rough(pixels, counts)
        if self._tripped:
            raise CalibrationError(self._complaint())
        self._seen += events
        if self._seen > self._window * (1 + _REST_WINDOWS):
            self.forget()

    def forget(self) -> None:
        """Open a new window. Call this wherever frames that were inspected may come again, as they would look hot."""
        if self._seen:
            self._image.fill(0)
            self._sums.fill(0)
            self._seen = 0

    def _is_rough(self, pixels: U32, counts: U16) -> bool:
        return _excess(pixels, counts, self._squares, *self._strides, self._limit, self._image, self._sums) > _SIGMAS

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
    return (twist - limit * energy - 2 * _AFTERPULSES * photons) / 4 / math.sqrt(4.5 * (near / 4 + _FEW_PAIRS))
