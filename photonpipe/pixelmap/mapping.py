"""Region, binning, orientation, bad pixels and flat field, as one linear map from sensor pixels to model inputs."""

import operator
import os
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..errors import CalibrationError, InputError
from ..kernels import F32, I32
from ..sources.block import Sensor, Shape
from .calibration import Calibration

DROPPED = -1
"""The target of a pixel that is bad, or outside the region."""

Region = tuple[int, int, int, int]
"""Top row, left column, height and width, in sensor pixels."""


def parse_region(roi: Region | str) -> Region:
    try:
        top, left, height, width = map(int, roi.split(",")) if isinstance(roi, str) else map(operator.index, roi)
    except (TypeError, ValueError):
        raise InputError(f"--roi {roi}: write it as TOP,LEFT,HEIGHT,WIDTH in pixels, such as 32,32,448,448.") from None
    if min(top, left) < 0 or min(height, width) < 1:
        raise InputError(f"--roi {roi}: the corner cannot be negative, and the height and width must be at least 1.")
    return top, left, height, width


@dataclass(frozen=True)
class Mapping:
    """How the sensor's picture becomes the model's: cut out `roi`, sum `bin` x `bin` pixels, rotate, then flip."""

    roi: Region | str | None = None
    """(top, left, height, width), or those four with commas between. None is the whole sensor."""
    bin: int = 1
    rotate: int = 0
    """Degrees anticlockwise, as `numpy.rot90` turns."""
    flip: bool = False
    """Mirror left and right."""
    calibration: Calibration | str | os.PathLike[str] | None = None
    """A calibration, its file, or a mask of bad pixels."""

    def __post_init__(self) -> None:
        if self.roi is not None:
            object.__setattr__(self, "roi", parse_region(self.roi))
        if not isinstance(self.bin, int | np.integer) or self.bin < 1:
            raise InputError(f"--bin {self.bin}: give a whole number of pixels, 1 or more.")
        if self.rotate not in range(-270, 360, 90):
            raise InputError(f"--rotate {self.rotate}: give 0, 90, 180 or 270 degrees.")


def with_defaults(given: Mapping, stored: Mapping | None) -> Mapping:
    """A recording's own geometry unless any was given, and its own calibration unless one was given."""
    if stored is None:
        return given
    geometry = stored if replace(given, calibration=None) == Mapping() else given
    return replace(geometry, calibration=given.calibration or stored.calibration)


class PixelMap(NamedTuple):
    """A photon in sensor pixel `p` adds `weights[p]` to the model's input `targets[p]`. A kernel can take it whole.

    Sensor pixels count in (row, column, channel) order, and inputs in (channel, row, column) order.
    """

    targets: I32
    weights: F32
    """Exactly 1 without a calibration, and 0 where the target is `DROPPED`."""
    sensor_shape: Shape
    input_shape: Shape
    roi: Region
    bin: int
    rotate: int
    flip: bool
    response: F32
    """Each sensor pixel's calibrated gain, or 0 if it is bad. Empty without a calibration."""
    dark_per_frame: F32
    """Each sensor pixel's dark counts. Empty unless they were measured."""

    @property
    def calibrated(self) -> bool:
        return self.response.size > 0


def map_sensor(sensor: Sensor, input_shape: Shape, mapping: Mapping) -> PixelMap:
    """The pixel map for this sensor's own exposure, which is its whole frame period unless it says otherwise."""
    exposure_s = sensor.settings.get("exposure_s")
    exposure_s = exposure_s if isinstance(exposure_s, float) and 0 < exposure_s < np.inf else sensor.frame_period_s
    return build_pixel_map(sensor.shape, input_shape, mapping, exposure_s)


def build_pixel_map(
    sensor_shape: Shape, input_shape: Shape, mapping: Mapping, exposure_s: float | None = None
) -> PixelMap:
    """The good pixels of a bin share the weight `bin**2 / sum(their gains)`.

    The input then expects what `bin**2` flawless pixels would count, and no other weights give it less variance.
    Dark counts are scaled to frames of `exposure_s`, if the calibration knows its own.
    """
    roi = parse_region(mapping.roi or (0, 0, sensor_shape[0], sensor_shape[1]))
    binning, rotate = int(mapping.bin), int(mapping.rotate) % 360
    _check_fit(sensor_shape, input_shape, roi, binning, rotate)

    # Undo the steps on a picture of the inputs' own indices.
    height, width, channels = input_shape
    inputs = np.arange(height * width * channels, dtype=np.int32).reshape(channels, height, width).transpose(1, 2, 0)
    inputs = np.rot90(inputs[:, ::-1] if mapping.flip else inputs, -rotate // 90)
    picture = np.full(sensor_shape, DROPPED, np.int32)
    picture[roi[0] : roi[0] + roi[2], roi[1] : roi[1] + roi[3]] = inputs.repeat(binning, 0).repeat(binning, 1)
    targets = picture.ravel()

    response = dark = np.empty(0, np.float32)
    if mapping.calibration is None:
        weights = (targets != DROPPED).astype(np.float32)
    else:
        calibration = _fitting(mapping.calibration, sensor_shape)
        response = calibration.response.ravel()
        dark = dark if calibration.dark_per_frame is None else calibration.dark_per_frame.ravel()
        if exposure_s and calibration.exposure_s:
            dark = dark * np.float32(exposure_s / calibration.exposure_s)
        targets[response == 0] = DROPPED
        used = targets != DROPPED
        if not used.any():
            raise CalibrationError("The calibration marks every pixel of the region bad. Run `photonpipe calibrate`.")
        weights = np.zeros(targets.size, np.float32)
        weights[used] = binning**2 / np.bincount(targets[used], response[used])[targets[used]]
    geometry = roi, binning, rotate, bool(mapping.flip)
    return PixelMap(targets, weights, sensor_shape, input_shape, *geometry, response, dark)


def _fitting(calibration: Calibration | str | os.PathLike[str], sensor_shape: Shape) -> Calibration:
    if not isinstance(calibration, Calibration):
        from .calibration_file import load_calibration  # h5py and Pillow are slow to import.

        calibration = load_calibration(calibration, sensor_shape)
    if calibration.shape != sensor_shape:
        raise InputError(
            f"The calibration is for a {_size(calibration.shape)} sensor, and this one is {_size(sensor_shape)}. "
            "Run `photonpipe calibrate` on this sensor."
        )
    return calibration


def _check_fit(sensor_shape: Shape, input_shape: Shape, roi: Region, binning: int, rotate: int) -> None:
    top, left, height, width = roi
    sizes = f"The sensor is {_size(sensor_shape)} and the model takes {_size(input_shape)}"
    if sensor_shape[2] != input_shape[2]:
        raise InputError(f"{sizes}: their channels differ. Use a model that was made for this sensor.")
    if top + height > sensor_shape[0] or left + width > sensor_shape[1]:
        raise InputError(f"--roi {top},{left},{height},{width} reaches past the {_size(sensor_shape)} sensor.")
    rows, columns = input_shape[1::-1] if rotate % 180 else input_shape[:2]
    if (height, width) == (rows * binning, columns * binning):
        return
    if (roi[2:], binning) != (sensor_shape[:2], 1):
        sizes += f", but a region of {height}x{width} with --bin {binning} does not give that"
    largest = min(height // rows, width // columns)
    if largest == 0:
        raise InputError(f"{sizes}. --roi and --bin can only shrink a picture, so widen it or use a smaller model.")
    top, left = top + (height - rows * largest) // 2, left + (width - columns * largest) // 2
    raise InputError(
        f"{sizes}. Say where the scene is with --roi TOP,LEFT,HEIGHT,WIDTH and --bin, "
        f"such as --roi {top},{left},{rows * largest},{columns * largest} --bin {largest} for the middle."
    )


def _size(shape: Shape) -> str:
    return "x".join(map(str, shape if shape[2] > 1 else shape[:2]))
