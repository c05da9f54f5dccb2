"""The contract of a file format. Formats are found through the entry-point group `photonpipe.formats`."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from photonpipe.kernels import U16, U32
from photonpipe.sources.block import Sensor
from photonpipe.sources.source import Source

LOGGER = logging.getLogger("photonpipe.files")

Events = tuple[U32, U32, U16 | None]
"""The `offsets`, `pixels` and `counts` of a `Block`."""


Progress = Callable[[int, int | None], None]
"""Told how much is done, and of how much if that is known."""


@dataclass(frozen=True)
class Totals:
    frames: int | None
    photons: int
    duration_s: float | None


class FrameReader(ABC):
    """A file's frames, in order. Trials, labels, stops and pacing are added around it."""

    sensor: Sensor
    """Its `frames` may be None, where only reading the whole file would tell."""
    gaps: Sequence[range] = ()
    """Frames that are numbered and gone, in order, such as those of a file missing from a series. None is asked for."""
    cut_short = False
    """Frames are missing from its end."""
    needs_period = False
    """It holds time tags, and cannot be read as frames until it is opened with a `frame_period_s`."""

    @abstractmethod
    def read(self, start: int, stop: int) -> Events:
        """Frames from `start` on: at least one, none from `stop` on, and few enough to hold in memory.

        `start` never goes back before the end of the previous read. Raises `EOFError` if there is no such frame.
        """

    def skip(self, start: int, stop: int) -> int:
        """Pass over frames. Gives `stop`, or the number of frames if the file ends sooner."""
        if self.sensor.frames is not None:
            return min(stop, self.sensor.frames)
        with suppress(EOFError):
            while start < stop:
                start += len(self.read(start, stop)[0]) - 1
        return start

    def totals(self, progress: Progress) -> Totals | None:
        """For a file whose frames would not tell them. It is called in place of `read`."""
        return None

    @abstractmethod
    def close(self) -> None:
        """Closing twice is harmless."""


class Match(IntEnum):
    NO = 0
    POSSIBLE = 1
    """The size or the shape fits, as it may fit other formats."""
    CERTAIN = 2
    """A magic number, a name or a sidecar says so."""


@dataclass(frozen=True)
class Format:
    description: str
    recognise: Callable[[Path], Match]
    """A quick look at a file or a folder."""
    open: Callable[..., FrameReader | Source]
    """Takes the path and keyword-only options. A file that marks its own trials gives an unpaced `Source`."""
    fallback: bool = False
    """It reads a container that other formats build on, and yields to any of those that is certain."""


def warn(path: Path | str, text: str) -> None:
    """Tell the user what a file lacks, where the rest of it can still be read."""
    LOGGER.warning("%s: %s", path, text)


def starts_with(path: Path, *magics: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(max(map(len, magics))).startswith(magics)


def slice_events(events: Events, start: int, stop: int) -> Events:
    offsets, pixels, counts = events
    offsets = offsets[start : stop + 1]
    kept = slice(offsets[0], offsets[-1])
    return offsets - offsets[0], pixels[kept], None if counts is None else counts[kept]
