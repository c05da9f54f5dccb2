"""Reading a calibration from our own file, or from a lab's mask of bad pixels."""

import os
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..inputs.arrays import load_array
from ..inputs.hdf5 import open_hdf5
from ..inputs.images import IMAGE_SUFFIXES, read_image
from ..kernels import Bools
from ..sources.block import Shape
from .calibration import Calibration
from .stored import restore_calibration

# Masks of the SwissSPAD2's half array leave out its first 2 rows and last 16 columns.
_HALF_ARRAY, _HALF_ARRAY_MASK, _HALF_ARRAY_MARGINS = (256, 512), (254, 496), ((2, 0), (0, 16), (0, 0))


def load_calibration(path: str | os.PathLike[str], sensor_shape: Shape) -> Calibration:
    """A file from `photonpipe calibrate`, or a mask: a .npy with True for bad, or an image with white for good."""
    suffix = Path(path).suffix.lower()
    if suffix == ".npy" or suffix in IMAGE_SUFFIXES:
        return Calibration(bad=_read_mask(Path(path), sensor_shape), notes={"mask": Path(path).name})
    with open_hdf5(path) as file:
        return restore_calibration(file, os.fspath(path))


def _read_mask(path: Path, sensor_shape: Shape) -> Bools:
    if path.suffix.lower() == ".npy":
        values = load_array(path)
        if values.ndim not in (2, 3) or values.dtype.kind not in "buif" or not np.isin(values, (0, 1)).all():
            raise InputError(f"{path}: a mask has one value a pixel, True or 1 if it is bad and False or 0 if not.")
        bad = np.atleast_3d(values != 0)
    else:
        bad = (read_image(path) != 255).any(axis=2, keepdims=True)
    if 2 * bad.sum() > bad.size:
        raise InputError(
            f"{path}: the mask marks {bad.mean():.0%} of the pixels bad, so it is probably inverted. "
            "Bad pixels are True in a .npy, and any colour but white in an image."
        )
    if (bad.shape[:2], sensor_shape[:2]) == (_HALF_ARRAY_MASK, _HALF_ARRAY):
        bad = np.pad(bad, _HALF_ARRAY_MARGINS, constant_values=True)
    if bad.shape not in (sensor_shape, (*sensor_shape[:2], 1)):
        raise InputError(f"{path}: the mask has shape {bad.shape}, and the sensor {sensor_shape}. Use its own mask.")
    return np.broadcast_to(bad, sensor_shape).copy()
