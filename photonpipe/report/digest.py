"""All that a report needs of a run, in memory that does not grow with its trials."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from ..inputs.hdf5 import hdf5_errors
from ..log.curve import EXPOSURES, Curve, Trials
from ..log.header import open_growing
from ..log.load import PAGE_ROWS, Heading, Run, booked_frames, checked_pages, open_log
from ..log.rows import Columns, to_columns
from ..log.summary import Tally

_CLASS_BITS = 32


class Digest:
    """Counts, means and maxima are exact. `sample` holds every decided trial, or of a long run a uniform sample."""

    def __init__(self, heading: Heading, pages: Iterator[Trials], again: Callable[[], Iterator[Trials]]) -> None:
        self.name, self.labels, self.provenance = heading.name, heading.labels, heading.provenance
        self.finished, self.pages = heading.finished, again
        tally, curve, outcomes, frames = Tally(), Curve(), _Outcomes(), np.zeros(3, np.int64)
        for page in pages:
            for total in tally, curve, outcomes:
                total.add(page)
            frames += booked_frames(page)
        self.summary, self.sample, self.slowest_s = tally.summary(), tally.sample(), tally.slowest_s
        self.curve, self.account = to_columns(curve.rows()), heading.account_with(*frames.tolist())
        self.outcomes = outcomes.columns()

    @classmethod
    def of_run(cls, run: Run) -> "Digest":
        def pages() -> Iterator[Trials]:
            for start in range(0, len(run), PAGE_ROWS):
                yield {name: column[start : start + PAGE_ROWS] for name, column in run.trials.items()}

        return cls(run, pages(), pages)

    @classmethod
    def of_file(cls, path: str | os.PathLike[str]) -> "Digest":
        name = os.fspath(path)

        def read(file: h5py.File) -> "Digest":
            heading, table = open_log(file, name)
            return cls(heading, checked_pages(table, len(table), name), partial(_first_rows, name, len(table)))

        file, digest = open_growing(Path(path), read)
        file.close()
        return digest

    @property
    def decided(self) -> int:
        return self.summary.trials - self.summary.truncated


def _first_rows(name: str, rows: int) -> Iterator[Trials]:
    """The same trials again, though the run may have gone on."""
    file, (_, table) = open_growing(Path(name), partial(open_log, name=name))
    with file, hdf5_errors(name):
        yield from checked_pages(table, rows, name)


class _Outcomes:
    """For each pair of a truth and an answer: its decided trials, and the sums of their exposures."""

    def __init__(self) -> None:
        self._keys: NDArray[np.int64] = np.zeros(0, np.int64)
        self._sums = np.zeros((1 + len(EXPOSURES), 0))

    def add(self, trials: Trials) -> None:
        ended = ~trials["truncated"]
        keys = (trials["truth"][ended] << _CLASS_BITS) + trials["label"][ended]
        self._keys, places = np.unique(np.concatenate([self._keys, keys]), return_inverse=True)
        added = ended, *(trials[name] for name in EXPOSURES)
        self._sums = np.array(
            [np.bincount(places, np.append(old, new[ended])) for old, new in zip(self._sums, added, strict=True)]
        )

    def columns(self) -> Columns:
        label = self._keys.astype(np.int32).astype(np.int64)
        counted = {"truth": (self._keys - label) >> _CLASS_BITS, "label": label, "trials": self._sums[0].astype(int)}
        return counted | dict(zip(EXPOSURES, self._sums[1:], strict=True))
