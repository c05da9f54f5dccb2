"""Dense .bin files of a SPAD512 or a SPAD Alpha: those that its software saves, and dumps of its socket."""

import re
from functools import partial
from pathlib import Path

import numpy as np

from photonpipe.errors import InputError
from photonpipe.sources.block import Sensor

from .format import Format, Match
from .raw_frames import RawFrames, Run
from .series import Contents, Member, join_series, series_files, whole_frames
from .spad512_layout import decode_frames, frame_bytes
from .spad512_sparse import is_sparse

_DONE = b"DONE"
_SAVED_NAME = re.compile(r"RAW[0-9]+\.bin", re.IGNORECASE)
_MOST_SAVED_FRAMES = 1000
_SMALL, _LARGE = frame_bytes(512, 512, 1), frame_bytes(1024, 1024, 1)


def _format(height: int, description: str) -> Format:
    def recognise(path: Path) -> Match:
        members = series_files(path, ".bin", "RAW")
        first = members[0].path
        if is_sparse(first):
            return Match.NO
        is_saved = bool(_SAVED_NAME.fullmatch(first.name))
        if is_saved or _is_dump(first):
            heights = _heights(members)
            if height not in heights:
                return Match.NO
            return Match.CERTAIN if len(heights) == 1 else Match.POSSIBLE
        fits = first.suffix.lower() == ".bin" and first.stat().st_size % frame_bytes(height, height, 1) == 0
        return Match.POSSIBLE if fits else Match.NO

    def open_files(path: Path, *, bits: int | None = None, width: int = height) -> RawFrames:
        if bits is None and path.is_file() and _is_dump(path) and _may_be_deep(path):
            raise InputError(f"{path}: it may hold counts, or binary frames. Give its depth with --set bits=N.")
        bits = 1 if bits is None else bits
        if bits not in (1, 4, *range(6, 13)):
            raise InputError(f"{path}: bits must be 1, 4 or 6 to 12, not {bits}.")
        if not height // 128 <= width <= height or width.bit_count() != 1:
            raise InputError(f"{path}: width must be a power of two from {height // 128} to {height}, not {width}.")
        members, size = series_files(path, ".bin", "RAW"), frame_bytes(height, width, bits)
        runs, cut_short = join_series(members, [_contents(member.path, size) for member in members], _MOST_SAVED_FRAMES)
        sensor = Sensor(name=str(path), height=height, width=width, binary=bits == 1)
        decode = partial(decode_frames, height=height, width=width, bits=bits)
        return RawFrames(sensor, runs, size, decode, cut_short=cut_short)

    return Format(description, recognise, open_files)


def _ends_with_done(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - len(_DONE)))
        return file.read() == _DONE


def _is_dump(path: Path) -> bool:
    return path.stat().st_size % _SMALL != 0 and _ends_with_done(path)


def _contents(path: Path, size: int) -> Contents:
    """Pixels can spell DONE too, so it is looked for only where the file's size leaves room for it."""
    contents = whole_frames(path, size)
    if not contents.spare_bytes:
        return contents
    is_complete = _ends_with_done(path)
    if is_complete and contents.spare_bytes == len(_DONE):
        return Contents(contents.runs)
    runs, offset, total = [Run(path, 0, 0, 0)], 0, path.stat().st_size
    with path.open("rb", buffering=0) as file:
        while offset < total:
            file.seek(offset)
            if runs[-1].frames and file.read(len(_DONE)) == _DONE:
                offset += len(_DONE)
                runs.append(Run(path, offset, runs[-1].end_frame, 0))
            elif offset + size <= total:
                offset += size
                runs[-1] = runs[-1]._replace(frames=runs[-1].frames + 1)
            else:
                break
    if is_complete and offset < total:
        raise InputError(
            f"{path}: it ends in DONE, but what comes before is not frames of {size:,} bytes."
            " Check --set bits=N and --set width=N, and dump only the replies to acquisitions."
        )
    return Contents(runs, total - offset)


def _heights(members: list[Member]) -> set[int]:
    """Both cameras name their files alike. They are a SPAD512's unless their sizes or their pixels suggest an Alpha."""
    sizes = [member.path.stat().st_size for member in members]
    is_saved = _SAVED_NAME.fullmatch(members[0].path.name)
    if is_saved and max(sizes) == _MOST_SAVED_FRAMES * _LARGE:
        return {1024}
    too_long = is_saved and max(sizes) > _MOST_SAVED_FRAMES * _SMALL + len(_DONE)
    fits_alpha = all(size % _LARGE < _SMALL for size in sizes)
    return {512, 1024} if _repeats_like_alpha(members[0].path) or (too_long and fits_alpha) else {512}


def _repeats_like_alpha(path: Path) -> bool:
    """Read as a SPAD512's, an Alpha's hot pixels and scene come back in every fourth frame and not in the next."""
    data = np.fromfile(path, np.uint8, 64 * _SMALL)
    frames = data[: len(data) // _SMALL * _SMALL].view(np.uint64).reshape(-1, _SMALL // 8)
    next_frame, fourth_frame = (int(np.bitwise_count(frames[4:] & frames[4 - lag : -lag]).sum()) for lag in (1, 4))
    return bool(fourth_frame > 1.05 * next_frame + 6 * (fourth_frame + next_frame) ** 0.5)


def _may_be_deep(path: Path) -> bool:
    """Whether a dump looks like counts, which use some of 16 bits far more than others. Packed pixels use all alike."""
    size = frame_bytes(512, 512, 8)
    if path.stat().st_size % size >= _SMALL or path.stat().st_size < size:
        return False
    ones = np.unpackbits(np.fromfile(path, np.uint8, size)).reshape(-1, 16).sum(axis=0)
    return bool(ones.min() < ones.max() / 2 - 3 * ones.max() ** 0.5)


DENSE = _format(512, "Pi Imaging SPAD512, dense frames")
ALPHA = _format(1024, "Pi Imaging SPAD Alpha, dense frames")
