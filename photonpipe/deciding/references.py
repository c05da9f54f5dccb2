"""Templates and backgrounds from a user's files: reference images, arrays of rates, and recordings."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..evidence.templates import Templates, as_rates, make_templates
from ..inputs.arrays import load_array
from ..inputs.damage import reading
from ..inputs.images import IMAGE_SUFFIXES, read_image
from ..inputs.scenes import load_scenes
from ..kernels import F64, U8
from ..pixelmap.mapping import DROPPED, Mapping, build_pixel_map, parse_region
from ..sources.block import UNKNOWN, Sensor, Shape
from ..sources.events import check_block
from ..sources.registry import open as open_source
from ..stopping.goal import check_range

BLACK_SHARE = 0.03
_ANY_WHITE_RATE = 1e-6, 10.0
_MOST_NOISE = 0.5
_READ_TIMEOUT_S = 10.0


class _Reference(NamedTuple):
    label: str
    rates: F64
    variances: F64 | None = None
    """Of the rates, if they were counted."""
    is_relative: bool = False
    """The rates are shares of a white pixel's, which is not known."""


def mapped_shape(sensor: Sensor, mapping: Mapping) -> Shape:
    """The picture that the mapping makes of the sensor's."""
    _, _, height, width = parse_region(mapping.roi or (0, 0, sensor.height, sensor.width))
    rows, columns = (width, height) if mapping.rotate % 180 else (height, width)
    return max(rows // mapping.bin, 1), max(columns // mapping.bin, 1), sensor.channels


def read_references(
    names: Sequence[str],
    sensor: Sensor,
    mapping: Mapping,
    *,
    white_rate: float | None = None,
    black_share: float = BLACK_SHARE,
) -> Templates:
    """Each name is PATH or LABEL=PATH. Without a label, a file gives its own classes, or else its name is the label."""
    check_range("white pixel's rate", white_rate, 1e-12, 1e3)
    check_range("black pixel's share", black_share, 0, 1)
    reader = _Reader(sensor, mapping, white_rate or sensor.ppp_per_frame, black_share)
    references: list[_Reference] = []
    for name in names:
        label, _, path = ("", "", name) if Path(name).exists() or "=" not in name else name.partition("=")
        for reference in reader.read(Path(path), label):
            if references and reference.rates.shape != references[0].rates.shape:
                shapes = reference.rates.shape, references[0].rates.shape
                raise InputError(f"{path}: its shape is {shapes[0]}, and the first template's is {shapes[1]}.")
            references.append(reference._replace(label=label or reference.label))
    if len({reference.is_relative for reference in references}) > 1:
        raise InputError("to set images beside rates or recordings, give a white pixel's rate with --white-rate.")
    templates = make_templates(_denoised(references), [reference.label for reference in references])
    templates = replace(templates, estimated=any(reference.variances is not None for reference in references))
    return templates.at_brightness(_ANY_WHITE_RATE if references[0].is_relative else None)


def read_background(name: str, sensor: Sensor, mapping: Mapping) -> F64:
    """A sensor pixel's photons a frame, a .npy picture of rates, or a recording of the empty scene."""
    with suppress(ValueError):
        return np.asarray(float(name) * mapping.bin**2)
    first, *others = _Reader(sensor, mapping, sensor.ppp_per_frame, BLACK_SHARE).read(Path(name), "background")
    if others or first.is_relative:
        raise InputError(f"{name}: a background is one number, one .npy picture of rates, or a recording.")
    if first.variances is None:
        return first.rates
    # A pixel that happened to count little would raise alarms, so differences within the noise are smoothed away.
    level = first.rates.mean()
    return np.asarray(level + (first.rates - level) * max(0, 1 - first.variances.mean() / (first.rates.var() + 1e-300)))


def _denoised(references: list[_Reference]) -> F64:
    """Shrink counted templates towards their mean by the share of their differences that is noise.

    Left in, that noise would pass for evidence, and every answer would be surer than it should be.
    """
    rates = np.array([reference.rates for reference in references])
    if len(rates) < 2 or all(reference.variances is None for reference in references):
        return rates
    mean = rates.mean(axis=0)
    variances = np.mean([0 * mean if each.variances is None else each.variances for each in references], axis=0)
    noise = (variances / mean).sum() / max((rates.var(axis=0, ddof=1) / mean).sum(), 1e-300)
    if noise > _MOST_NOISE:
        raise InputError(
            f"shot noise makes up {min(noise, 1):.0%} of the difference between the reference recordings. "
            "Record them for longer, or use --bin."
        )
    return np.asarray(mean + (rates - mean) * (1 - noise))


@dataclass(frozen=True)
class _Reader:
    sensor: Sensor
    mapping: Mapping
    white_rate: float | None
    black_share: float

    def read(self, path: Path, label: str) -> Iterator[_Reference]:
        suffix = path.suffix.lower()
        if not path.exists():
            raise InputError(f"{path}: there is no such file or folder.")
        if suffix in IMAGE_SUFFIXES and not _is_stack(path):
            yield self._from_image(path.stem, read_image(path))
        elif suffix == ".npz" or (path.is_dir() and not label):
            scenes = load_scenes(path)
            if scenes.labels.min() < 0:
                raise InputError(f"{path}: some of its images have no class. Give each class as LABEL=PATH.")
            for index in np.argsort(scenes.labels, kind="stable"):
                yield self._from_image(scenes.names[scenes.labels[index]], scenes.images[index])
        elif suffix == ".npy" and _holds_floats(path):
            rates = as_rates(load_array(path), f"{path}: its rates")
            if rates.ndim == 2 or (rates.ndim == 3 and self.sensor.channels > 1):
                yield _Reference(path.stem, np.atleast_3d(rates))
            else:
                yield from (_Reference(str(index), one) for index, one in enumerate(make_templates(rates).rates))
        else:
            yield from self._from_recording(path, label)

    def _from_image(self, label: str, image: U8) -> _Reference:
        shares = self.black_share + (1 - self.black_share) * (image / 255)
        if image.shape[2] == 1:
            shares = shares.repeat(self.sensor.channels, axis=2)
        return _Reference(label, shares * (self.white_rate or 1) * self.mapping.bin**2, None, self.white_rate is None)

    def _from_recording(self, path: Path, label: str) -> Iterator[_Reference]:
        """One template a class of its trials, or one for the whole of it if they have none or `label` is given."""
        with open_source(path) as source:
            own = source.sensor
            counts: dict[int, F64] = defaultdict(lambda: np.zeros(own.pixels))
            frames: dict[int, int] = defaultdict(int)
            with suppress(EOFError):
                while (block := source.read(_READ_TIMEOUT_S)) is not None:
                    check_block(block, own)
                    if block.gate is not None and not block.gate.all():
                        raise InputError(f"{path}: some pixels were switched off. Record references with all lit.")
                    if block.frames:
                        truth = UNKNOWN if label else block.truth
                        np.add.at(counts[truth], block.pixels, 1.0 if block.counts is None else block.counts)
                        frames[truth] += block.frames
        if not frames:
            raise InputError(f"{path}: it has no frames.")
        for truth in sorted(frames):
            if truth >= 0 or max(frames) < 0:
                name = path.stem if truth < 0 else own.class_names[truth] if own.class_names else str(truth)
                yield _Reference(name, *self._estimate(counts[truth], frames[truth], own))

    def _estimate(self, counts: F64, frames: int, own: Sensor) -> tuple[F64, F64]:
        """Each input's rate and its variance. Half a photon more keeps a pixel that counted none above zero."""
        shape, mapping = own.shape, Mapping()
        if own.shape == self.sensor.shape:
            shape, mapping = mapped_shape(own, self.mapping), self.mapping
        pixel_map = build_pixel_map(own.shape, shape, mapping)
        rates = (counts + 0.5 / mapping.bin**2) / (frames + 1)
        variances = counts / frames**2
        if own.binary:
            rates, variances = -np.log1p(-rates), variances / (1 - rates)
        periods = self.sensor.frame_period_s, own.frame_period_s
        kept = pixel_map.targets != DROPPED
        weights = pixel_map.weights[kept] * (periods[0] / periods[1] if periods[0] and periods[1] else 1.0)
        parts = rates[kept] * weights, variances[kept] * weights**2
        sums = np.array([np.bincount(pixel_map.targets[kept], part, math.prod(shape)) for part in parts], np.float64)
        rates, variances = sums.reshape(2, -1, *shape[:2]).transpose(0, 2, 3, 1)
        # An input with no good pixel never counts, so any rate will do.
        return np.where(rates > 0, rates, rates.mean()), variances


def _holds_floats(path: Path) -> bool:
    with reading(path, "a .npy array"):
        return bool(np.load(path, mmap_mode="r").dtype.kind == "f")


def _is_stack(path: Path) -> bool:
    """A TIFF file with several pages holds frames, not a picture."""
    if path.suffix.lower() not in (".tif", ".tiff"):
        return False

    import tifffile

    with reading(path, "a TIFF file"), tifffile.TiffFile(path) as file:
        return len(file.pages) > 1
