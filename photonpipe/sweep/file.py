"""A sweep's file: one group a point, each laid out as a log."""

import io
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import h5py
import msgspec
import numpy as np

from ..errors import InputError
from ..inputs.hdf5 import hdf5_errors, open_hdf5
from ..log.header import format_of
from ..log.load import Run, read_run
from ..log.rows import Columns
from .grid import Settings

SWEEP = "photonpipe-sweep"
FORMAT_VERSION = 1

_FIGURES = {
    "trials": "trials",
    "truncated": "truncated",
    "forced": "forced",
    "measured_error": "error",
    "error_low": "error_low",
    "error_high": "error_high",
} | {name: name for name in ("mean_frames", "mean_photons", "mean_exposure_s", "mean_exposure_ppp")}


@dataclass(frozen=True)
class Point:
    settings: Settings
    """The source, the model, the error or the fixed exposure, and whatever else was varied."""
    run: Run


@dataclass(frozen=True, repr=False)
class Sweep:
    name: str
    axes: tuple[str, ...]
    """The settings that differ from point to point."""
    points: tuple[Point, ...]

    @property
    def table(self) -> Columns:
        """One row a point, with its settings and its figures, ready for `pandas.DataFrame`."""
        columns = {name: [point.settings.get(name) for point in self.points] for name in self.points[0].settings}
        for column, figure in _FIGURES.items():
            columns[column] = [getattr(point.run.summary, figure) for point in self.points]
        return {name: np.array([np.nan if x is None else x for x in values]) for name, values in columns.items()}

    def __repr__(self) -> str:
        return f"<Sweep {self.name!r}: {len(self.points):,} points over {', '.join(self.axes) or 'nothing'}>"

    def __str__(self) -> str:
        rows = [[*self.axes, "trials", "measured error (95% interval)", "mean exposure"]]
        for point in self.points:
            summary = point.run.summary
            settings = ("-" if (value := point.settings[axis]) is None else str(value) for axis in self.axes)
            trials = f"{summary.trials:,}" + (f" ({summary.truncated:,} truncated)" if summary.truncated else "")
            error = f"{summary.error:.2%} ({summary.error_low:.2%} to {summary.error_high:.2%})"
            rows.append(
                [*settings, trials, error if summary.labelled else "-", summary.lines().get("mean exposure", "-")]
            )
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def point_name(settings: Settings, axes: Sequence[str]) -> str:
    return ", ".join(f"{axis}={settings[axis]}" for axis in axes if settings.get(axis) is not None) or "one point"


def is_sweep(path: str | os.PathLike[str]) -> bool:
    with open_hdf5(path) as file, hdf5_errors(path):
        return format_of(file) == SWEEP


def load_sweep(path: str | os.PathLike[str]) -> Sweep:
    with open_hdf5(path) as file, hdf5_errors(path):
        if format_of(file) != SWEEP:
            raise InputError(f"{path}: is not a sweep. Give a file that `photonpipe sweep` made.")
        if (stored := int(file.attrs["version"])) != FORMAT_VERSION:
            raise InputError(f"{path}: has format version {stored}. Upgrade photonpipe to read it.")
        axes = msgspec.json.decode(file.attrs["axes"], type=tuple[str, ...])
        points = []
        for _, group in sorted(file["points"].items()):
            settings = msgspec.json.decode(group.attrs["point"], type=Settings)
            if not settings.keys() >= set(axes):
                raise InputError(f"{path}: a point lacks one of the sweep's axes. The file is damaged.")
            points.append(Point(settings, read_run(group, point_name(settings, axes))))
        if not points:
            raise InputError(f"{path}: holds no point. The file is damaged.")
    return Sweep(os.fspath(path), axes, tuple(points))


def sweep_image(axes: Sequence[str], points: Iterable[tuple[Settings, Path]]) -> bytes:
    """The bytes of a sweep's file, from each point's settings and log."""
    image = io.BytesIO()
    with h5py.File(image, "w") as file:
        file.attrs.update(format=SWEEP, version=FORMAT_VERSION, axes=json.dumps(list(axes)))
        group = file.create_group("points")
        for number, (settings, path) in enumerate(points):
            with open_hdf5(path) as log, hdf5_errors(path):
                log.copy(log, group, name := f"{number:06}")
            group[name].attrs["point"] = json.dumps(settings)
    return image.getvalue()
