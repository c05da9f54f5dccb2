"""Pixel maps and calibrations as HDF5 groups."""

from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..inputs.hdf5 import hdf5_errors
from ..limits import MAX_PIXELS
from .calibration import Calibration
from .mapping import Mapping, PixelMap

CALIBRATION_FORMAT = "photonpipe-calibration"
CALIBRATION_VERSION = 1


def store_pixel_map(group: h5py.Group, pixel_map: PixelMap) -> None:
    """The targets and weights are there for other tools. `restore_mapping` needs only what they were built from."""
    for name in "sensor_shape", "input_shape", "roi", "bin", "rotate", "flip":
        group.attrs[name] = getattr(pixel_map, name)
    for name in "targets", "weights", "response", "dark_per_frame":
        if (values := getattr(pixel_map, name)).size:
            _write(group, name, values.reshape(pixel_map.sensor_shape))


def restore_mapping(group: h5py.Group, name: str) -> Mapping:
    """The mapping that builds the stored pixel map again, bit for bit. `name` is the file's, for messages."""
    with hdf5_errors(name):
        response, dark = _read(group, "response", name), _read(group, "dark_per_frame", name)
        return Mapping(
            roi=tuple(group.attrs["roi"]),
            bin=int(group.attrs["bin"]),
            rotate=int(group.attrs["rotate"]),
            flip=bool(group.attrs["flip"]),
            calibration=None if response is None else Calibration(response == 0, response, dark),
        )


def store_calibration(group: h5py.Group, calibration: Calibration) -> None:
    group.attrs.update(format=CALIBRATION_FORMAT, version=CALIBRATION_VERSION)
    if calibration.exposure_s is not None:
        group.attrs["exposure_s"] = calibration.exposure_s
    group.create_group("notes").attrs.update({key: ascii(text)[1:-1] for key, text in calibration.notes.items()})
    for name in "bad", "gain", "dark_per_frame":
        if (values := getattr(calibration, name)) is not None:
            _write(group, name, values)


def restore_calibration(group: h5py.Group, name: str) -> Calibration:
    with hdf5_errors(name):
        if str(group.attrs.get("format")) != CALIBRATION_FORMAT:
            raise InputError(f"{name}: this is not a calibration. Make one with `photonpipe calibrate`.")
        if (version := int(group.attrs["version"])) != CALIBRATION_VERSION:
            raise InputError(f"{name}: the calibration has format version {version}. Upgrade photonpipe to read it.")
        if (bad := _read(group, "bad", name)) is None:
            raise InputError(f"{name}: the calibration lacks its bad pixels. Run `photonpipe calibrate` again.")
        return Calibration(
            bad=bad,
            gain=_read(group, "gain", name),
            dark_per_frame=_read(group, "dark_per_frame", name),
            exposure_s=float(group.attrs["exposure_s"]) if "exposure_s" in group.attrs else None,
            notes={key: str(text) for key, text in group["notes"].attrs.items()},
        )


def _write(group: h5py.Group, key: str, values: NDArray[Any]) -> None:
    group.create_dataset(key, data=values, compression="gzip", compression_opts=1, shuffle=True, fletcher32=True)


def _read(group: h5py.Group, key: str, name: str) -> NDArray[Any] | None:
    if key not in group:
        return None
    dataset = group[key]
    if dataset.ndim != 3 or not 0 < dataset.size <= MAX_PIXELS or dataset.dtype.kind not in "buif":
        raise InputError(f"{name}: {key} is not one number a pixel, for {MAX_PIXELS:,} at most. The file is damaged.")
    return np.asarray(dataset)
