"""What every stored file says of itself, and the checks that come before any of its rows is trusted."""

import json
import platform
from collections.abc import Callable
from contextlib import ExitStack
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import h5py
import msgspec
import numpy as np

from ..errors import InputError
from ..inputs.hdf5 import hdf5_errors, open_hdf5
from ..pipeline.records import Setup
from ..pixelmap.mapping import PixelMap
from ..pixelmap.stored import store_pixel_map
from ..sources.block import Sensor

LOG, RECORDING = "photonpipe-log", "photonpipe-recording"
FORMAT_VERSION = 1

_LIBRARIES = "photonpipe", "numpy", "numba", "onnxruntime", "h5py", "pyzmq"
_PROVENANCE = "versions", "sensor", "decider", "settings"
_GREATEST_COMPRESSION = 1100
_OPEN_ATTEMPTS = 4

Result = TypeVar("Result")


def write_header(file: h5py.File, kind: str, sensor: Sensor, setup: Setup | None) -> None:
    """Without a `setup`, the frames came from no run."""
    file.attrs.update(format=kind, version=FORMAT_VERSION, started=datetime.now(UTC).isoformat(timespec="seconds"))
    described = {
        "versions": {name: version(name) for name in _LIBRARIES} | {"python": platform.python_version()},
        "sensor": msgspec.to_builtins(sensor),
        "decider": setup.decider.describe() if setup else {},
        "settings": setup.settings | _geometry(setup.pixel_map) if setup else {},
        "labels": setup.decider.labels if setup else (),
    }
    file.attrs.update({name: json.dumps(value) for name, value in described.items()})
    if setup:
        store_pixel_map(file.create_group("pixel_map"), setup.pixel_map)


def _geometry(pixel_map: PixelMap) -> dict[str, Any]:
    return {name: getattr(pixel_map, name) for name in ("roi", "bin", "rotate", "flip", "calibrated")}


def format_of(group: h5py.Group) -> str | None:
    kind = group.attrs.get("format")
    return kind if isinstance(kind, str) else None


def read_header(group: h5py.Group, kind: str, name: str) -> tuple[dict[str, Any], tuple[str, ...]]:
    """The provenance and the class names."""
    if (found := format_of(group)) != kind:
        advice = {
            RECORDING: "It is a recording, which `photonpipe replay` turns into a log.",
            LOG: "It is a log, which holds no frames. Save those with --record.",
        }.get(found or "", f"Give a file that was made with {'--out' if kind == LOG else '--record'}.")
        raise InputError(f"{name}: is not a {kind.replace('-', ' ')}. {advice}")
    if (stored := int(group.attrs["version"])) != FORMAT_VERSION:
        raise InputError(f"{name}: has format version {stored}. Upgrade photonpipe to read it.")
    provenance = {part: msgspec.convert(json.loads(group.attrs[part]), dict[str, Any]) for part in _PROVENANCE}
    msgspec.convert(provenance["sensor"], Sensor)
    labels = msgspec.convert(json.loads(group.attrs["labels"]), tuple[str, ...])
    return {"started": str(group.attrs["started"]), **provenance}, labels


def open_table(group: h5py.Group, table_name: str, dtype: np.dtype[Any], name: str) -> h5py.Dataset:
    """A table whose rows are all in the file. HDF5 would make up the missing ones."""
    table = group[table_name]
    if not isinstance(table, h5py.Dataset) or table.ndim != 1 or table.dtype != dtype:
        raise InputError(f"{name}: the table {table_name} has the wrong shape or type. The file is damaged.")
    stored_bytes = min(table.id.get_storage_size(), group.file.id.get_filesize())
    if len(table) * dtype.itemsize > stored_bytes * (_GREATEST_COMPRESSION if table.compression else 1):
        raise InputError(f"{name}: the table {table_name} lacks some of its rows. The file is damaged.")
    return table


def open_growing(path: Path, read: Callable[[h5py.File], Result]) -> tuple[h5py.File, Result]:
    """Open a file and `read` it. If a writer commits in mid-read, the file looks damaged, so that is tried again."""
    attempts_left = _OPEN_ATTEMPTS
    while True:
        try:
            with ExitStack() as on_error, hdf5_errors(path):
                file = on_error.enter_context(open_hdf5(path))
                result = read(file)
                on_error.pop_all()
                return file, result
        except InputError:
            if not (attempts_left := attempts_left - 1):
                raise
