"""What a file holds, from one pass through it."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from photonpipe.sources.block import Block
from photonpipe.sources.events import check_block
from photonpipe.sources.source import Source

from .detection import find_format
from .file_source import FileSource
from .files import open_format
from .format import FrameReader, Progress


def describe_file(path: Path, progress: Progress, *, options: dict[str, Any]) -> dict[str, Any]:
    """As JSON values, with None for what is not known. The options are `open_file`'s."""
    name, layout = find_format(path, options.get("format"))
    with _warnings() as warnings, closing(open_format(path, layout, options | {"format": None})) as opened:
        if not isinstance(opened, FrameReader):
            counted = _count(opened, progress)
        elif totals := opened.totals(progress):
            counted = {"frames": totals.frames, "photons": totals.photons, "duration_s": totals.duration_s}
        else:
            with FileSource(opened) as source:
                counted = _count(source, progress)
    sensor = opened.sensor
    return {
        "path": str(path),
        "format": name,
        "description": layout.description,
        "height": sensor.height,
        "width": sensor.width,
        "channels": sensor.channels,
        "binary": sensor.binary,
        "frame_period_s": sensor.frame_period_s,
        **dict.fromkeys(("frames", "photons", "duration_s", "trials")),
        "lost_frames": 0,
        **counted,
        "settings": sensor.settings,
        "warnings": warnings,
    }


def checked_blocks(source: Source, progress: Progress) -> Iterator[Block]:
    with suppress(EOFError):
        while True:
            if (block := source.read(1.0)) is not None:
                check_block(block, source.sensor)
                yield block
                progress(block.end_frame, source.sensor.frames)


def _count(source: Source, progress: Progress) -> dict[str, Any]:
    frames = photons = lost = trials = 0
    for block in checked_blocks(source, progress):
        frames, lost, trials = frames + block.frames, lost + block.lost, block.trial + 1
        photons += len(block.pixels) if block.counts is None else int(block.counts.sum())
    period_s = source.sensor.frame_period_s
    return {
        "frames": frames,
        "photons": photons,
        "duration_s": None if period_s is None else (frames + lost) * period_s,
        "trials": trials if source.sensor.triggered else None,
        "lost_frames": lost,
    }


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


@contextmanager
def _warnings() -> Iterator[list[str]]:
    logger, collector = logging.getLogger("photonpipe"), _Collector()
    logger.addHandler(collector)
    try:
        yield collector.messages
    finally:
        logger.removeHandler(collector)
