"""The contract of a file format. Formats are found through the entry-point group `photonpipe.formats`."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from photonpipe.kernels import U16, U32
from photonpipe.sources.block import Sensor
from photonpipe.sources.source import Source

LOGGER = logging.getLogger("photonpipe.files")

Events = tuple[U32, U32, U16 | None]
"""The `offsets`, `pixels` and `counts` of a `Block`."""


class FrameReader(ABC):
    """A file's frames, in order. Trials, labels, stops and pacing are added around it."""

    sensor: Sensor
    """Its `frames` may be None, where only reading the whole file would tell."""

    @abstractmethod
    def read(self, start: int, stop: int) -> Events:
        """Frames from `start` on: at least one, none from `stop` on, and few enough to hold in memory.

        `start` never goes back before the end of the previous read. Raises `EOFError` if there is no such frame.
        """

    def totals(self) -> dict[str, int | float]:
        """Once all is read, what `info` cannot tell from the frames, such as the photons that fall outside them."""
        return {}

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


def warn(path: Path, text: str) -> None:
    """Tell the user what a file lacks, where the rest of it can still be read."""
    LOGGER.warning("%s: %s", path, text)


def starts_with(path: Path, *magics: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(max(map(len, magics))).startswith(magics)
