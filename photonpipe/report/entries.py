"""The runs that a report covers, and which of them lie on one curve."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..sources.block import NOTHING, UNKNOWN
from ..sweep.file import is_sweep, load_sweep
from .digest import Digest

GOAL_AXES = "error", "time_cost", "exposure_frames"
"""The settings that move a run along its curve."""


@dataclass(frozen=True)
class Entry:
    """A log, or one point of a sweep."""

    name: str
    run: Digest
    sweep: str | None = None
    varied: dict[str, Any] = field(default_factory=dict)
    """This point's value on each axis of its sweep."""

    @property
    def target(self) -> float | None:
        error = self.run.provenance["decider"].get("error")
        return error if isinstance(error, float) and 0 < error < 1 and not self.is_fixed else None

    @property
    def is_fixed(self) -> bool:
        return self.run.provenance["decider"].get("exposure_frames") is not None

    @property
    def conditions(self) -> str:
        """Equal for runs that differ only in when they stop."""
        if self.sweep is not None:
            return repr((self.sweep, describe(self.varied, without=GOAL_AXES)))
        decider, sensor, settings = (self.run.provenance[part] for part in ("decider", "sensor", "settings"))
        return repr(
            [decider.get(name) for name in ("kind", "model", "sha256", "priors", "costs", "active")]
            + [sensor.get(name) for name in ("name", "ppp_per_frame")]
            + [describe(sensor.get("settings", {}), without=("recording", "seed", "paced", "first_trial"))]
            + [settings.get(name) for name in ("roi", "bin", "rotate", "flip", "calibrated")]
        )


def describe(settings: dict[str, Any], *, without: Iterable[str] = ()) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items() if name not in without and value is not None)


def list_names(names: Sequence[str], *, most: int) -> str:
    return ", ".join(names) if len(names) <= most else f"{names[0]} and {len(names) - 1} more"


def load_entries(paths: Sequence[str | os.PathLike[str]]) -> list[Entry]:
    names = [Path(path).name for path in paths]
    entries = []
    for path, short in zip(paths, names, strict=True):
        name = short if names.count(short) == 1 else os.fspath(path)
        if not is_sweep(path):
            entries.append(Entry(name, Digest.of_file(path)))
            continue
        sweep = load_sweep(path)
        for point in sweep.points:
            varied = {axis: point.settings[axis] for axis in sweep.axes}
            point_name = f"{name}: {point.run.name}" if len(paths) > 1 else point.run.name
            entries.append(Entry(point_name, Digest.of_run(point.run), name, varied))
    return entries


def class_name(run: Digest, index: int) -> str:
    if 0 <= index < len(run.labels):
        return run.labels[index]
    return {NOTHING: "(nothing)", UNKNOWN: ""}.get(index, f"(class {index})")


def exposure_column(runs: Sequence[Digest]) -> str:
    """The best measure of exposure that all of these runs know."""
    for column in "exposure_ppp", "exposure_s":
        if all(math.isfinite(getattr(run.summary, f"mean_{column}")) for run in runs if run.decided):
            return column
    return "frames"
