"""Reading a log: a finished one, one whose writer was killed, or one that is still growing."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..pipeline.records import Account
from ..sources.block import UNKNOWN
from .curve import Curve, Trials
from .header import LOG, open_growing, open_table, read_header
from .rows import ACCOUNT, TRIAL, Columns, to_columns
from .summary import Summary, summarise

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PAGE_ROWS = 8192
"""Trials are read in pages that stay in the processor's cache."""


@dataclass(frozen=True, eq=False, repr=False)
class Heading:
    """A log without its trials."""

    name: str
    labels: tuple[str, ...]
    provenance: dict[str, Any]
    """When it `started`, and the dictionaries `versions`, `sensor`, `decider` and `settings`."""
    stages: dict[str, Account]
    """What each stage reported as the run closed."""

    @property
    def finished(self) -> bool:
        """False while the run goes on, and if its writer was killed."""
        return bool(self.stages)

    def account_with(self, used: int, discarded: int, lost: int) -> dict[str, Account]:
        """The stages' own account, or for a run that is not finished, this one from its trials."""
        return self.stages or {"decisions": Account(used + discarded + lost, used, discarded, lost)}


@dataclass(frozen=True, eq=False, repr=False)
class Run(Heading):
    trials: Columns
    """One array a column, ready for `pandas.DataFrame`. -1 is "nothing there", and a truth of -2 is not known."""

    @property
    def account(self) -> dict[str, Account]:
        """Where the frames went, by stage."""
        return self.account_with(*booked_frames(self.trials))

    @cached_property
    def summary(self) -> Summary:
        return summarise(self.trials)

    @cached_property
    def curve(self) -> Columns:
        """Accuracy against the exposure at which trials stopped."""
        curve = Curve()
        curve.add(self.trials)
        return to_columns(curve.rows())

    def plot(self) -> "Figure":
        """The report's plots in one figure, which a notebook shows and `savefig` saves."""
        from ..report.overview import overview

        return overview(self)

    def __len__(self) -> int:
        return len(self.trials["trial"])

    def __repr__(self) -> str:
        lines = self.summary.lines()
        told = "; ".join(f"{name} {lines[name]}" for name in ("trials", "error", "mean exposure") if name in lines)
        return f"<Run {self.name!r}{'' if self.finished else ', unfinished'}: {told}>"


def load_run(path: str | os.PathLike[str]) -> Run:
    """Read every trial that has been committed to a log."""
    file, run = open_growing(Path(path), lambda file: read_run(file, os.fspath(path)))
    file.close()
    return run


def read_run(group: h5py.Group, name: str) -> Run:
    """A log's root group, or a copy of one. Call it under `hdf5_errors`."""
    heading, table = open_log(group, name)
    trials = {column: np.empty(len(table), TRIAL[column]) for column in TRIAL.names or ()}
    for number, page in enumerate(checked_pages(table, len(table), name)):
        for column, values in trials.items():
            values[number * PAGE_ROWS :][: len(page)] = page[column]
    return Run(**vars(heading), trials=trials)


def open_log(group: h5py.Group, name: str) -> tuple[Heading, h5py.Dataset]:
    """The heading, and the table of trials."""
    provenance, labels = read_header(group, LOG, name)
    # The account is written last, so reading it first cannot pair it with too few trials.
    accounts = open_table(group, "account", ACCOUNT, name)[:].tolist()
    stages = {stage.decode(): Account(*frames) for stage, *frames in accounts}
    return Heading(name, labels, provenance, stages), open_table(group, "trials", TRIAL, name)


def checked_pages(table: h5py.Dataset, rows: int, name: str) -> Iterator[NDArray[np.void]]:
    for start in range(0, rows, PAGE_ROWS):
        page = table[start : min(start + PAGE_ROWS, rows)]
        if not all(UNKNOWN <= page[column].min() <= page[column].max() < 1 << 31 for column in ("label", "truth")):
            raise InputError(f"{name}: a trial's label or truth is no class. The file is damaged.")
        yield page


def booked_frames(trials: Trials) -> list[int]:
    """The frames that these trials used, discarded and lost."""
    return [int(trials[name].sum()) for name in ("frames", "overshoot", "lost_frames")]
