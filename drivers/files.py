"""Opening a file or a folder of any known format as a source."""

import inspect
import os
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from photonpipe.errors import InputError
from photonpipe.inputs.tables import Labels, read_labels
from photonpipe.sources.block import Sensor
from photonpipe.sources.registry import checked_options
from photonpipe.sources.source import Source

from .detection import find_format
from .file_source import FileSource
from .format import Format, FrameReader
from .paced import PacedSource

# These are added around any reader, so a format need not take them.
_COMMON_OPTIONS = ("trial_frames", "labels", "frame_period_s", "ppp_per_frame")


def open_file(
    name: str | os.PathLike[str],
    *,
    format: str | None = None,
    trial_frames: int | None = None,
    labels: str | os.PathLike[str] | None = None,
    frame_period_s: float | None = None,
    ppp_per_frame: float | None = None,
    paced: bool = False,
    **options: Any,
) -> Source:
    """Without `trial_frames`, a file with no trials of its own is one stream, in which each decision starts a test."""
    path = Path(name)
    layout = find_format(path, format)[1]
    options |= zip(_COMMON_OPTIONS, (trial_frames, labels, frame_period_s, ppp_per_frame), strict=True)
    with ExitStack() as on_error:
        source = on_error.enter_context(closing(open_format(path, layout, options)))
        if isinstance(source, FrameReader):
            if source.needs_period:
                raise InputError(
                    f"{path}: it holds time tags, not frames. Give the frames' length with --frame-period."
                )
            if trial_frames is not None and trial_frames < 1:
                raise InputError(f"{path}: a trial has at least 1 frame, not {trial_frames}.")
            truths = None
            if labels is not None:
                truths = read_labels(labels)
                _check_labels(truths, labels, _count_frames(source, path, layout, options), trial_frames, source)
            source = FileSource(source, trial_frames, truths)
        if paced:
            source = PacedSource(source)
        on_error.pop_all()
    return source


def open_format(path: Path, layout: Format, options: dict[str, Any]) -> FrameReader | Source:
    """Options that are None count as not given."""
    given = {option: value for option, value in options.items() if value is not None}
    own = inspect.signature(layout.open).parameters
    common = {option: given.pop(option) for option in _COMMON_OPTIONS if option in given and option not in own}
    common = checked_options(open_file, str(path), common)
    opened = layout.open(path, **checked_options(layout.open, str(path), given))
    with ExitStack() as on_error:
        on_error.callback(opened.close)
        if isinstance(opened, FrameReader):
            facts = {option: value for option, value in common.items() if hasattr(opened.sensor, option)}
            opened.sensor = Sensor(**asdict(opened.sensor) | facts)  # Unlike `replace`, this checks them.
        elif common:
            raise InputError(f"{path}: {', '.join(common)} does not apply, as the file holds its own. Leave it out.")
        on_error.pop_all()
    return opened


def _count_frames(reader: FrameReader, path: Path, layout: Format, options: dict[str, Any]) -> int:
    if reader.sensor.frames is None:
        with closing(open_format(path, layout, options)) as second:
            assert isinstance(second, FrameReader)
            reader.sensor = replace(reader.sensor, frames=second.skip(0, 1 << 62))
            reader.cut_short = second.cut_short
    return reader.sensor.frames or 0


def _check_labels(
    labels: Labels, name: str | os.PathLike[str], frames: int, trial_frames: int | None, reader: FrameReader
) -> None:
    if trial_frames is None:
        raise InputError(f"{name}: labels belong to trials. Cut the file into trials with --trial-frames.")
    given, whole, begun = len(labels.truths), frames // trial_frames, -(-frames // trial_frames)
    if given < whole or (given > begun and not reader.cut_short):
        raise InputError(
            f"{name}: it has {given:,} labels, but {frames:,} frames make {begun:,} trials of {trial_frames:,}."
            " Give one label a trial, under no header or one that says 'label', or change --trial-frames."
        )
