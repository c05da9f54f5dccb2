"""What a sweep is to run: every combination of its axes, each as a job that any worker can take."""

import hashlib
import itertools
import math
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from numbers import Integral, Real
from typing import Any

import msgspec
from msgspec import Struct

from ..errors import InputError

MAX_POINTS = 10_000

Value = str | bool | int | float
Settings = dict[str, Value | None]

_OWN_AXES = "source", "model", "error", "exposure_frames"


class Job(Struct, frozen=True, kw_only=True):
    """One point of the grid."""

    source: str
    model: str
    error: float | None
    exposure_frames: int | None
    options: dict[str, Value]
    trials: int | None
    version: str
    """Of photonpipe, which must be the same everywhere for the results to be."""

    def settings(self, varied: Iterable[str]) -> Settings:
        return {name: getattr(self, name) for name in _OWN_AXES} | {name: self.options[name] for name in varied}


class Result(Struct, frozen=True):
    log: bytes = b""
    """An HDF5 file, unless there is a failure."""
    failure: str | None = None


@dataclass(frozen=True, kw_only=True)
class Grid:
    """Each axis is a list, or a single value. With neither errors nor exposures, a model's default error is used."""

    sources: Any = "emulator"
    """Emulators, and paths of recordings or other files."""
    models: Any = "mnist"
    errors: Any = ()
    exposure_frames: Any = ()
    """Fixed exposures, to try beside the sequential tests."""
    vary: Mapping[str, Any] = field(default_factory=dict)
    """More axes: options of the source, such as `dark_rate_hz`, or of the pixel map, such as `bin`."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The options that are the same at every point."""
    trials: int | None = None
    """At each point. None is one pass over the scenes or the file."""

    def jobs(self) -> list[Job]:
        sources, models = _axis("source", self.sources), _axis("model", self.models)
        sequential = [(error, None) for error in _positive("error", self.errors, float)]
        timed = [(None, frames) for frames in _positive("exposure-frames", self.exposure_frames, int)]
        varied = {name: _axis(name, values) for name, values in self.vary.items()}
        fixed = {name: _plain(name, value) for name, value in self.options.items() if value is not None}
        self._check(sources, {"source": sources, "model": models} | varied, fixed)
        axes: list[list[Any]] = [sources, models, *varied.values(), [*sequential, *timed] or [(None, None)]]
        if (points := math.prod(map(len, axes))) > MAX_POINTS:
            raise InputError(f"The grid has {points:,} points, and a sweep takes {MAX_POINTS:,}. Split it.")
        own_version = version("photonpipe")
        return [
            Job(
                source=str(source),
                model=str(model),
                error=error,
                exposure_frames=frames,
                options=fixed | dict(zip(varied, values, strict=True)),
                trials=None if self.trials is None else int(self.trials),
                version=own_version,
            )
            for source, model, *values, (error, frames) in itertools.product(*axes)
        ]

    def _check(self, sources: list[Value], axes: dict[str, list[Value]], fixed: dict[str, Value]) -> None:
        for source in sources:
            if "://" in str(source):
                raise InputError(f"{source}: a sweep needs the same photons again. Record them with --record first.")
        for name, values in axes.items():
            if not values:
                raise InputError(f"The axis {name} has no value. Give it at least one.")
        for name in (*self.vary, *fixed):
            if name in _OWN_AXES:
                raise InputError(f"{name} is an axis of its own, not an option. See `photonpipe sweep --help`.")
            if name in self.vary and name in fixed:
                raise InputError(f"{name} is both varied and set. Leave out one of the two.")
        if self.trials is not None and not (isinstance(self.trials, Integral) and self.trials >= 1):
            raise InputError(f"--trials {self.trials}: give a whole number, 1 or more.")


def fingerprint(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:32]


def _axis(name: str, values: Any) -> list[Value]:
    is_single = isinstance(values, str) or not isinstance(values, Iterable)
    listed = [values] if is_single else itertools.islice(values, MAX_POINTS + 1)
    return list(dict.fromkeys(_plain(name, value) for value in listed))


def _positive(name: str, values: Any, kind: type[float]) -> list[float]:
    listed = _axis(name, values)
    for value in listed:
        if isinstance(value, str) or value <= 0 or kind(value) != value:
            numbers = "whole numbers" if kind is int else "numbers"
            raise InputError(f"--{name} {value}: give {numbers} above zero, with commas between them.")
    return [kind(value) for value in listed]


def _plain(name: str, value: Any) -> Value:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, str | bool):
        return value
    if isinstance(value, Real) and math.isfinite(value):
        return int(value) if isinstance(value, Integral) else float(value)
    raise InputError(f"{name}: a sweep takes text, finite numbers and paths. Save an array as .npy, and give its path.")


def parse_values(text: str) -> list[Value]:
    """Values with commas between them. Those that read as numbers become numbers, so that they can be plotted."""
    if not (values := [_number_or_text(part.strip()) for part in text.split(",") if part.strip()]):
        raise InputError(f"The list {text!r} has no value. Write values with commas between them, such as 0,10,30.")
    return values


def _number_or_text(text: str) -> Value:
    for kind in int, float:
        with suppress(ValueError):
            return kind(text)
    return text
