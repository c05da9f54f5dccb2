"""A recording that a camera's software spread over numbered files."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from photonpipe.errors import InputError
from photonpipe.inputs.listing import visible_entries

from .format import warn
from .raw_frames import Run

_FOLDER_DEPTH = 3


class Member(NamedTuple):
    number: int
    path: Path


class Contents(NamedTuple):
    """A file's runs, numbered from its own start, and the bytes after its last whole frame."""

    runs: list[Run]
    spare_bytes: int = 0


def series_files(path: Path, suffix: str, prefix: str = ".*?") -> list[Member]:
    """The file itself, or the files in a folder and its sub-folders that are named prefix, number, suffix."""
    if path.is_file():
        return [Member(0, path)]
    pattern = re.compile(rf"({prefix})([0-9]{{1,12}}){re.escape(suffix)}", re.IGNORECASE)
    found = [(match, file) for file in _files(path, _FOLDER_DEPTH) if (match := pattern.fullmatch(file.name))]
    if not found:
        raise InputError(f"{path}: it holds no numbered {suffix} files. Check the path and --format.")
    return sorted(Member(int(match[2]), file) for match, file in found)


def join_series(
    members: Sequence[Member], contents: Sequence[Contents], full_frames: int = 0
) -> tuple[list[Run], bool]:
    """Number the frames across the files, and say whether the last is cut short.

    A missing file, or a cut one before the last, leaves a gap up to the length of the longest file. So later frames
    keep their numbers, and later trials their labels. Where that length is the `full_frames` that the camera's software
    puts in a file, a cut shows even if it falls between two frames.
    """
    lengths = [sum(run.frames for run in each.runs) for each in contents]
    usual, first_frame, joined = max(lengths), 0, []
    for index, (member, (runs, spare_bytes), frames) in enumerate(zip(members, contents, lengths, strict=True)):
        if index:
            first_frame += usual * _files_between(members[index - 1], member)
        joined += [run._replace(first_frame=first_frame + run.first_frame) for run in runs]
        if usual and (spare_bytes or not frames):
            rest = f"a frame of which only {spare_bytes:,} bytes are there is missing" if spare_bytes else "it is empty"
            warn(member.path, f"it is cut short after {frames:,} whole frames: {rest}.")
        elif frames < usual == full_frames and member is not members[-1]:
            warn(member.path, f"it is cut short: {usual - frames:,} of its {usual:,} frames are missing.")
            frames = usual
        first_frame += max(usual, frames + 1) if spare_bytes else frames or usual
    return joined, bool(contents[-1].spare_bytes or not lengths[-1])


def whole_frames(path: Path, frame_bytes: int) -> Contents:
    frames, spare_bytes = divmod(path.stat().st_size, frame_bytes)
    return Contents([Run(path, 0, 0, frames)], spare_bytes)


def _files_between(earlier: Member, later: Member) -> int:
    if earlier.number == later.number or _stem(earlier.path) != _stem(later.path):
        raise InputError(f"{earlier.path} and {later.path} belong to different recordings. Give the folder of one.")
    if missing := later.number - earlier.number - 1:
        warn(later.path, f"{missing:,} of the series' files are missing before it. Their frames count as lost.")
    return missing


def _stem(path: Path) -> str:
    return path.stem.rstrip("0123456789").lower()


def _files(folder: Path, depth: int) -> Iterator[Path]:
    for entry in visible_entries(folder):
        if entry.is_file():
            yield entry
        elif depth and entry.is_dir():
            yield from _files(entry, depth - 1)
