"""A PTU file's records, decoded by ptufile a piece at a time."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import ptufile
from numpy.typing import NDArray

from photonpipe.errors import InputError
from photonpipe.inputs.damage import reading
from photonpipe.kernels import U32, lean_kernel

from .format import starts_with, warn

MAGIC = b"PQTTTR\0\0"
PIECE_RECORDS = 1 << 16

# Without a handler, ptufile's remarks on harmless oddities in a header would reach the terminal.
logging.getLogger("ptufile").addHandler(logging.NullHandler())


@lean_kernel
def _keep_one_of_each_kind(raw: U32, examples: U32) -> None:
    """In every type of record, the top byte says whether it is a photon, and of which channel."""
    for word in raw:
        examples[word >> 24] = word


class Records:
    def __init__(self, path: Path) -> None:
        if not starts_with(path, MAGIC):
            raise InputError(f"{path}: it does not start with PQTTTR, so it is not a PTU file. Check the path.")
        self.path = path
        with reading(path, "PTU"), ptufile.PtuFile(path) as self.header:
            promised = int(self.header.tags.get("TTResult_NumberOfRecords", 0))
            self.tick_s = self.header.global_resolution
            if self.header.tags.get("TTResultFormat_BitsPerRecord", 0) not in (0, 32):
                raise InputError(f"{path}: its records are not of 32 bits. Only those can be read.")
        present = (path.stat().st_size - self.header.record_offset) // 4
        # A measurement that was never closed leaves a count of zero.
        self.count = min(promised, present) if promised > 0 else present
        self.cut_short = present < promised
        if self.cut_short:
            warn(path, f"it is cut short: {promised - present:,} of its {promised:,} records are missing.")

    def decode(self, first: int, count: int, first_tick: int | None) -> tuple[NDArray[Any], int]:
        """Records from `first` on, and what to add to their times for the first to fall on `first_tick`.

        ptufile counts the timer's overflows from the start of each piece, so pieces overlap to hand the time on.
        """
        with reading(self.path, "PTU"):
            records = self.header.decode_records(self._raw(first, count))
            return records, 0 if first_tick is None else first_tick - int(records["time"][0])

    def pieces(self) -> Iterator[tuple[NDArray[Any], int]]:
        """Each record once, with what to add to the times."""
        last_tick = None
        for start in range(0, self.count, PIECE_RECORDS):
            overlap = int(start > 0)
            records, shift = self.decode(start - overlap, PIECE_RECORDS + overlap, last_tick)
            last_tick = shift + int(records["time"][-1])
            yield records[overlap:], shift

    def channels(self) -> int:
        """One more than the highest channel that has a photon. A header also lists those that are not in use."""
        examples = np.zeros(256, np.uint32)
        for start in range(0, self.count, 8 * PIECE_RECORDS):
            _keep_one_of_each_kind(self._raw(start, 8 * PIECE_RECORDS), examples)
        with reading(self.path, "PTU"):
            return int(self.header.decode_records(examples)["channel"].max(initial=0)) + 1

    def _raw(self, first: int, count: int) -> U32:
        offset = self.header.record_offset + 4 * first
        return np.fromfile(self.path, "<u4", min(count, self.count - first), offset=offset)
