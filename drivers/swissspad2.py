"""SwissSPAD2 .bin files. A half array's and a full array's have the same names and sizes, so the user says which."""

from functools import partial
from pathlib import Path

import numpy as np

from photonpipe.kernels import U32
from photonpipe.sources.block import Sensor
from photonpipe.sources.events import packed_events

from .format import Format, Match
from .raw_frames import RawFrames
from .series import join_series, series_files, whole_frames

_WIDTH = 512
_FILE_BYTES = 8 << 20


def _full_array_table() -> U32:
    """Line i holds four pairs of 128 bits. The first of each pair belongs to row i, and the second to row 511 - i."""
    pixels = np.arange(512 * _WIDTH, dtype=np.uint32).reshape(512, 4, 128)
    return np.stack([pixels[:256], pixels[:255:-1]], axis=2).ravel()


def _format(height: int, description: str) -> Format:
    frame_bytes = height * _WIDTH // 8

    def recognise(path: Path) -> Match:
        first = series_files(path, ".bin")[0].path
        fits = first.suffix.lower() == ".bin" and first.stat().st_size % frame_bytes == 0
        return Match.POSSIBLE if fits else Match.NO

    def open_files(path: Path) -> RawFrames:
        members = series_files(path, ".bin")
        contents = [whole_frames(member.path, frame_bytes) for member in members]
        runs, cut_short = join_series(members, contents, _FILE_BYTES // frame_bytes)
        scan = partial(packed_events, table=_full_array_table() if height == 512 else None)
        sensor = Sensor(name=str(path), height=height, width=_WIDTH)
        return RawFrames(sensor, runs, frame_bytes, lambda data: (*scan(data), None), cut_short=cut_short)

    return Format(description, recognise, open_files)


HALF = _format(256, "SwissSPAD2 half array")
FULL = _format(512, "SwissSPAD2 full array")
