"""Reading a log: a finished one, one whose writer was killed, or one that is still growing."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py

from ..errors import InputError
from ..pipeline.records import Account
from ..sources.block import UNKNOWN
from .curve import Curve
from .header import LOG, open_growing, open_table, read_header
from .rows import ACCOUNT, TRIAL, Columns, to_columns
from .summary import Summary, summarise

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    name: str
    trials: Columns
    """One array a column, ready for `pandas.DataFrame`. -1 is "nothing there", and a truth of -2 is not known."""
    labels: tuple[str, ...]
    provenance: dict[str, Any]
    """When it `started`, and the dictionaries `versions`, `sensor`, `decider` and `settings`."""
    stages: dict[str, Account] = field(default_factory=dict)
    """What each stage reported as the run closed."""

    @property
    def finished(self) -> bool:
        """False while the run goes on, and if its writer was killed."""
        return bool(self.stages)

    @property
    def account(self) -> dict[str, Account]:
        """Where the frames went, by stage. For a run that is not finished, as far as its trials tell."""
        used, discarded, lost = (int(self.trials[name].sum()) for name in ("frames", "overshoot", "lost_frames"))
        return self.stages or {"decisions": Account(used + discarded + lost, used, discarded, lost)}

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
    provenance, labels = read_header(group, LOG, name)
    # The account is written last, so reading it first cannot pair it with too few trials.
    accounts = open_table(group, "account", ACCOUNT, name)[:].tolist()
    trials = to_columns(open_table(group, "trials", TRIAL, name))
    if min(trials["label"].min(initial=0), trials["truth"].min(initial=0)) < UNKNOWN:
        raise InputError(f"{name}: a trial has a class below {UNKNOWN}. The file is damaged.")
    return Run(name, trials, labels, provenance, {stage.decode(): Account(*frames) for stage, *frames in accounts})
