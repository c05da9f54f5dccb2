"""Reading a recording: a finished one, one whose writer was killed, or one that is still growing."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from ..errors import InputError, SourceError
from ..inputs.hdf5 import hdf5_errors
from ..limits import MAX_BLOCK_EVENTS, MAX_BLOCK_FRAMES, MAX_MESSAGE_BYTES
from ..pixelmap.stored import restore_mapping
from ..sources.block import UNKNOWN, Block, Sensor
from ..sources.events import check_block, packed_events
from .blocks import frame_bytes, table_types
from .header import RECORDING, open_growing, open_table, read_header

_READ_AHEAD_BYTES = 1 << 20
_PAGE_BLOCKS = 8192
_GAPS = "lost", "dropped", "skipped"
_MAX_GAP_FRAMES = 1 << 48


class _Cursor:
    """Takes a table's rows in order, from reads large enough that HDF5's cost a call does not show."""

    def __init__(self, table: h5py.Dataset, path: Path) -> None:
        self._table, self._path = table, path
        self._ahead: NDArray[Any] = np.zeros(0, table.dtype)
        self._position = 0

    def take(self, rows: int) -> NDArray[Any]:
        if rows > len(self._ahead):
            stop = self._position + max(rows, _READ_AHEAD_BYTES // self._ahead.itemsize)
            with hdf5_errors(self._path):
                self._ahead = self._table[self._position : stop]
        taken, self._ahead = self._ahead[:rows], self._ahead[rows:]
        self._position += rows
        return taken


class Recording:
    """The blocks that were committed when it was opened."""

    sensor: Sensor

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._file, _ = open_growing(self.path, self._inspect)

    def blocks(self) -> Iterator[Block]:
        """Trials and frames count from 0, dropped frames are lost ones, and the last block ends its trial."""
        tables = {name: _Cursor(table, self.path) for name, table in self._tables.items()}
        rows = (row for page in self._pages() for row in page.tolist())
        for number, row in enumerate(rows, 1):
            block = self._decode(row, tables)
            yield replace(block, last=True) if number == self._block_count else block

    def close(self) -> None:
        self._file.close()

    def __repr__(self) -> str:
        return (
            f"<Recording {str(self.path)!r}: {self.sensor.height}x{self.sensor.width}, {self.sensor.frames:,} frames>"
        )

    def _inspect(self, file: h5py.File) -> None:
        name = str(self.path)
        self.provenance, _ = read_header(file, RECORDING, name)
        self.sensor = msgspec.convert(self.provenance["sensor"], Sensor)
        self.mapping = restore_mapping(file["pixel_map"], name) if "pixel_map" in file else None
        """The region, binning, orientation and calibration of the run that made it."""
        self._tables = {table: open_table(file, table, kind, name) for table, kind in table_types(self.sensor).items()}
        self._block_count = len(self._tables["blocks"])
        needed = dict.fromkeys(self._tables, 0)
        frames = next_frame = next_trial = trials = 0
        for page in self._pages():
            self._check(page, next_frame, next_trial)
            for table, rows in self._rows_needed(page).items():
                needed[table] += int(rows.sum())
            final = page[-1]
            frames, trials = frames + int(page["frames"].sum()), int(final["trial"]) + 1
            next_frame, next_trial = final["first_frame"] + final["frames"], final["trial"] + final["last"]
        if any(rows > len(self._tables[table]) for table, rows in needed.items()):
            raise self._damaged("its blocks promise more photons than it holds")
        self.sensor = replace(self.sensor, live=False, frames=frames, trials=trials if self.sensor.triggered else None)

    def _pages(self) -> Iterator[NDArray[np.void]]:
        cursor = _Cursor(self._tables["blocks"], self.path)
        for start in range(0, self._block_count, _PAGE_BLOCKS):
            page = cursor.take(min(_PAGE_BLOCKS, self._block_count - start))
            if start == 0:  # A run may have begun on a source that was already in use.
                first_trial = page["trial"][0]
                first_frame = (page["first_frame"] - sum(page[gap] for gap in _GAPS))[0]
            page["trial"] -= first_trial
            page["first_frame"] -= first_frame
            yield page

    def _rows_needed(self, page: NDArray[np.void]) -> dict[str, NDArray[np.int64]]:
        packed, size = page["packed"], frame_bytes(self.sensor)
        return {
            "sizes": page["frames"] * ~packed,
            "pixels": page["events"] * ~packed,
            "counts": page["events"] * page["counted"],
            "bits": page["frames"] * packed * size,
            "gates": page["gated"] * size,
        }

    def _check(self, page: NDArray[np.void], next_frame: int, next_trial: int) -> None:
        limits = {"frames": MAX_BLOCK_FRAMES, "events": MAX_BLOCK_EVENTS, "exposure_s": 1e9, "pause_s": 1e9}
        for column, most in (limits | dict.fromkeys(_GAPS, _MAX_GAP_FRAMES)).items():
            if not 0 <= page[column].min() <= page[column].max() <= most:
                raise self._damaged(f"a block's {column} is not between 0 and {most:,.0f}")
        if self._rows_needed(page)["bits"].max() > MAX_MESSAGE_BYTES:
            raise self._damaged("a block is too large")
        if page["truth"].min() < UNKNOWN or page["truth"].max() >= (len(self.sensor.class_names) or 1 << 31):
            raise self._damaged("a truth is no class")
        starts = np.append(next_frame, (page["first_frame"] + page["frames"])[:-1]) + sum(page[gap] for gap in _GAPS)
        trials = np.append(next_trial, (page["trial"] + page["last"])[:-1])
        if (page["first_frame"] != starts).any() or (page["trial"] != trials).any():
            raise self._damaged("its blocks do not follow one another")

    def _decode(self, row: tuple[Any, ...], tables: dict[str, _Cursor]) -> Block:
        trial, first_frame, frames, events, truth, lost, dropped, skipped, exposure_s, pause_s, *flags = row
        last, packed, counted, gated = flags
        size = frame_bytes(self.sensor)
        if packed:
            bits = tables["bits"].take(frames * size).reshape(frames, size)
            if np.bitwise_count(bits).sum() != events:
                raise self._damaged(f"the block at frame {first_frame:,} has the wrong number of photons")
            offsets, pixels = packed_events(bits)
        else:
            offsets = np.zeros(frames + 1, np.uint32)
            np.add.accumulate(tables["sizes"].take(frames), dtype=np.uint32, out=offsets[1:])
            pixels = tables["pixels"].take(events).astype(np.uint32)
        counts = tables["counts"].take(events) if counted else None
        lit = np.unpackbits(tables["gates"].take(size), count=self.sensor.pixels, bitorder="little") if gated else None
        gate = None if lit is None else lit.view(np.bool_)
        block = Block(
            trial, first_frame, offsets, pixels, counts, exposure_s, truth, last, lost + dropped, skipped, pause_s, gate
        )
        try:
            check_block(block, self.sensor)
        except SourceError:
            raise self._damaged(f"the block at frame {first_frame:,} has photons that do not fit it") from None
        return block

    def _damaged(self, cause: str) -> InputError:
        return InputError(f"{self.path}: the recording is damaged: {cause}. Use another copy of it.")
