"""A SPAD512's sparse .bin files: the index of each lit bit, and a mark at the end of each frame."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from photonpipe.errors import InputError
from photonpipe.kernels import U32, lean_kernel
from photonpipe.sources.block import Sensor

from .format import Events, Format, Match, slice_events
from .raw_frames import Run, RunReader
from .series import Contents, join_series, series_files
from .spad512_layout import rotation_table

_SIDE = 512
_END_OF_FRAME = _SIDE * _SIDE
_PIECE_WORDS = _END_OF_FRAME + 1
"""Room for a frame with every pixel lit."""


@lean_kernel
def _split_frames(words: U32, table: U32, lit_in: U32, offsets: U32) -> bool:
    """Turn `words` into pixels, in place. False if an index is past the sensor or comes twice, or frames run out."""
    frame, found = 1, np.uint64(0)
    for word in words:
        if word == _END_OF_FRAME:
            offsets[frame] = found
            frame += 1
            if frame == len(offsets):
                return True
        elif word > _END_OF_FRAME or lit_in[word] == frame:
            return False
        else:
            lit_in[word], words[found] = frame, table[word]
            found += np.uint64(1)
    return False


class SparseFrames(RunReader):
    def __init__(self, sensor: Sensor, runs: Sequence[Run], *, cut_short: bool) -> None:
        super().__init__(sensor, runs, cut_short=cut_short)
        self._decoded: tuple[Run, Events] | None = None

    def read(self, start: int, stop: int) -> Events:
        run = self._run_at(start)
        if self._decoded is None or self._decoded[0] is not run:
            words, offsets = _words(run.path, run.offset), np.zeros(run.frames + 1, np.uint32)
            lit_in = np.zeros(_END_OF_FRAME, np.uint32)
            if not _split_frames(words, rotation_table(_SIDE, _SIDE), lit_in, offsets):
                raise _not_sparse(run.path, run.offset)
            self._decoded = run, (offsets, words, None)
        return slice_events(self._decoded[1], start - run.first_frame, stop - run.first_frame)


def is_sparse(path: Path) -> bool:
    """Dense frames cannot pass: their words are mostly zero in the dark, and large in the light."""
    words = _words(path, 0)
    frames = np.count_nonzero(words == _END_OF_FRAME)
    return bool(frames and words.max() == _END_OF_FRAME and np.count_nonzero(words == 0) <= frames + 1)


def _words(path: Path, offset: int) -> U32:
    return np.fromfile(path, "<u4", min(_PIECE_WORDS, (path.stat().st_size - offset) // 4), offset=offset)


def _index(path: Path) -> Contents:
    """One pass to count the frames, which also lets a stop skip whole pieces."""
    runs, offset, frames = [], 0, 0
    while len(ends := np.flatnonzero((words := _words(path, offset)) == _END_OF_FRAME)):
        runs.append(Run(path, offset, frames, len(ends)))
        offset, frames = offset + 4 * (int(ends[-1]) + 1), frames + len(ends)
    if len(words) == _PIECE_WORDS:
        raise _not_sparse(path, offset)
    return Contents(runs, 0 if words.tobytes() == b"DONE" else path.stat().st_size - offset)


def _not_sparse(path: Path, offset: int) -> InputError:
    return InputError(f"{path}: after byte {offset:,} it is not lists of a SPAD512's pixels. Check its --format.")


def _recognise(path: Path) -> Match:
    first = series_files(path, ".bin", "RAW")[0].path
    return Match.CERTAIN if first.suffix.lower() == ".bin" and is_sparse(first) else Match.NO


def _open(path: Path) -> SparseFrames:
    members = series_files(path, ".bin", "RAW")
    runs, cut_short = join_series(members, [_index(member.path) for member in members])
    return SparseFrames(Sensor(name=str(path), height=_SIDE, width=_SIDE), runs, cut_short=cut_short)


FORMAT = Format("Pi Imaging SPAD512, sparse frames", _recognise, _open)
