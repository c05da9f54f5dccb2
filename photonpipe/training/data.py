"""A user's labelled images or recordings as examples, and their division into what learns, fits and certifies."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..inputs.images import IMAGE_SUFFIXES
from ..inputs.listing import visible_entries
from ..inputs.scenes import Split, load_scenes
from ..kernels import I64, U32
from ..limits import MAX_CLASSES
from ..pixelmap.mapping import DROPPED, Mapping, build_pixel_map, parse_region, with_defaults
from ..sources import registry
from ..sources.block import NOTHING, UNKNOWN, Shape
from ..sources.events import check_block
from ..sources.source import Source
from .examples import Examples, Images, Recorded
from .guarantee import trials_needed

MAX_INPUTS = 256 * 256 * 3
MAX_TRIAL_PHOTONS = 1 << 22
MAX_RECORDED_PHOTONS = 1 << 29
MIN_TRIAL_PHOTONS = 32
LOOSEST_ERROR = 0.1
"""With no error rate named, there must be examples enough to certify this one."""
_NOTES = {".csv", ".db", ".ini", ".json", ".log", ".md", ".pdf", ".txt", ".xlsx", ".xml", ".yaml"}


@dataclass(frozen=True)
class HeldOut:
    """Examples that the weights never saw. Those that certify shape nothing else."""

    examples: Examples
    fitting: I64
    certifying: I64
    limit_photons: int
    seed: int


def holds_images(path: Path) -> bool:
    """As opposed to recordings. A path that leads nowhere is left for the images' reader to refuse."""
    if not path.is_dir():
        return not path.is_file() or bool(re.search(r"\.npz$|idx|ubyte", path.name, re.IGNORECASE))
    inner = [file for folder in visible_entries(path) if folder.is_dir() for file in visible_entries(folder)]
    return not inner or any(file.is_dir() or file.suffix.lower() in IMAGE_SUFFIXES for file in inner)


def read_images(path: Path, split: Split, **settings: Any) -> Images:
    scenes = load_scenes(path, split)
    known = scenes.labels != UNKNOWN
    images, labels = scenes.images[known], _outputs(scenes.labels[known], scenes.names, path)
    shape = _modest(images.shape[1:], path, "Shrink the images")
    return Images(images=images, labels=labels, class_names=scenes.names, shape=shape, **settings)


def read_recordings(path: Path, mapping: Mapping, **options: Any) -> Recorded:
    """One file whose trials have truths, or a folder with a folder of recordings for each class."""
    folders = [entry for entry in visible_entries(path) if entry.is_dir()] if path.is_dir() else []
    files = [
        (file, label)
        for label, folder in enumerate(folders)
        for file in visible_entries(folder)
        if file.suffix.lower() not in _NOTES
    ]
    names, trials, truths, shapes, photons = tuple(folder.name for folder in folders), [], [], set(), 0
    for file, label in files or [(path, UNKNOWN)]:
        with registry.open(file, **options) as source:
            names = names or source.sensor.class_names
            shape, targets = _inputs_of(source, with_defaults(mapping, getattr(source, "mapping", None)), file)
            shapes.add(shape)
            for truth, pixels in _trials(source, targets):
                if (truth := label if files else truth) != UNKNOWN:
                    truths.append(truth)
                    trials.append(pixels)
                if (photons := photons + len(pixels)) > MAX_RECORDED_PHOTONS:
                    raise InputError(f"{path}: it holds over {MAX_RECORDED_PHOTONS:,} photons. Use shorter trials.")
    if len(shapes) > 1:
        raise InputError(f"{path}: its recordings have the sizes {sorted(shapes)}. Use one sensor and one region.")
    names = names or tuple(map(str, range(min(max(truths, default=-1), MAX_CLASSES) + 1)))
    labels = _outputs(np.array(truths, np.int64), names, path)
    limit = int(np.quantile([len(pixels) for pixels in trials], 0.01))
    if limit < MIN_TRIAL_PHOTONS:
        raise InputError(
            f"{path}: some trials hold only {limit} photons, and training needs {MIN_TRIAL_PHOTONS} or more in each. "
            "Record longer trials, with --hold-frames."
        )
    return Recorded(trials=[pixels[:limit] for pixels in trials], labels=labels, class_names=names, shape=shapes.pop())


def _inputs_of(source: Source, mapping: Mapping, path: Path) -> tuple[Shape, I64]:
    """The model's shape, and the place of each sensor pixel in it, by row, column and channel."""
    sensor = source.sensor
    sides = [side // mapping.bin for side in parse_region(mapping.roi or (0, 0, sensor.height, sensor.width))[2:]]
    height, width = sides[::-1] if mapping.rotate % 180 else sides
    shape = _modest((height, width, sensor.channels), path, "Use --roi or --bin")
    targets = build_pixel_map(sensor.shape, shape, mapping).targets
    places = np.arange(math.prod(shape)).reshape(shape).transpose(2, 0, 1).ravel()
    return shape, np.where(targets == DROPPED, DROPPED, places[targets])


def _trials(source: Source, targets: I64) -> Iterator[tuple[int, U32]]:
    """A frame lists its photons by pixel, so they are shuffled: the first few would otherwise all lie at the top."""
    rng, parts, photons = np.random.default_rng(0), [np.zeros(0, np.int64)], 0
    while True:
        try:
            block = source.read(1.0)
        except EOFError:
            return
        if block is None:
            continue
        check_block(block, source.sensor)
        if photons < MAX_TRIAL_PHOTONS:
            counts = 1 if block.counts is None else block.counts
            frames = np.repeat(np.repeat(np.arange(block.frames), np.diff(block.offsets)), counts)
            inputs = np.repeat(targets[block.pixels], counts)[np.argsort(frames + rng.random(len(frames)))]
            parts.append(inputs[inputs != DROPPED])
            photons += len(parts[-1])
        if block.last:
            yield block.truth, np.concatenate(parts)[:MAX_TRIAL_PHOTONS].astype(np.uint32)
            parts, photons = parts[:1], 0


def _outputs(truths: I64, names: Sequence[str], path: Path) -> I64:
    classes = len(np.unique(truths[truths >= 0]))
    if not len(truths):
        raise InputError(f"{path}: nothing in it is labelled. Give labels beside images, or --labels for a recording.")
    if classes < 2 or len(names) > MAX_CLASSES:
        raise InputError(f"{path}: it has examples of {classes:,} classes. A model needs 2 to {MAX_CLASSES:,}.")
    return np.where(truths == NOTHING, len(names), truths)


def _modest(shape: tuple[int, ...], path: Path, remedy: str) -> Shape:
    height, width, channels = shape
    if not 1 < height * width * channels <= MAX_INPUTS:
        raise InputError(
            f"{path}: a model takes 2 to {MAX_INPUTS:,} inputs, not {height}x{width}x{channels}. {remedy}."
        )
    return height, width, channels


def hold_out(
    examples: Examples,
    path: Path,
    *,
    certifying: int,
    fitting: int,
    error: float | None,
    in_order: bool = False,
    seed: int = 0,
) -> tuple[HeldOut, I64]:
    """The held-out examples, and the rest. Refuses at once if not even a flawless model could be certified."""
    total, error = len(examples.labels), error or LOOSEST_ERROR
    if certifying + fitting > total:
        raise InputError(f"{path}: it has {total:,} examples, too few to hold out {certifying:,} and {fitting:,}.")
    needed = trials_needed(error) or math.inf
    if certifying < needed:
        raise InputError(
            f"{path}: too little data. An error rate of {error:g} takes at least {needed:,} examples to certify, and "
            f"{certifying:,} of these {total:,} are held out for that. "
            f"Give {needed * math.ceil(total / max(certifying, 1)):,} or more, or allow a higher --error."
        )
    order = np.arange(total) if in_order else np.random.default_rng(seed).permutation(total)
    certified, fitted, rest = np.split(order, [certifying, certifying + fitting])
    limit = round(examples.mean_counts(fitted).sum())
    if not MIN_TRIAL_PHOTONS <= limit <= 4 * MAX_TRIAL_PHOTONS:
        raise InputError(
            f"{path}: the longest exposure would hold {limit:,} photons. "
            f"Choose a --max-ppp that gives {MIN_TRIAL_PHOTONS} to {4 * MAX_TRIAL_PHOTONS:,}."
        )
    return HeldOut(examples, fitted, certified, limit, seed), rest


def check_learnable(examples: Examples, chosen: I64, path: Path) -> None:
    missing = np.setdiff1d(examples.labels, [*examples.labels[chosen], len(examples.class_names)])
    if len(missing):
        raise InputError(
            f"{path}: every example of the class {examples.class_names[missing[0]]!r} is held out. "
            "Give more of it, hold out fewer, or leave out --in-order."
        )
