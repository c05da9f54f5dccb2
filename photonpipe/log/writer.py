"""The log of a run: one row a trial, and at the end its curve and its account of frames."""

import os
from pathlib import Path

import h5py
import numpy as np
from msgspec.structs import astuple

from ..pipeline.records import Account, Observer, Setup, Trial
from ..sources.block import Block
from .channel import Channel
from .curve import CURVE
from .header import LOG, write_header
from .recorder import Recorder
from .rows import ACCOUNT, TRIAL, pack_trial, units_of
from .store import add_table, check_output, create


class LogWriter(Observer):
    """Drops no trial. If the disk stalls until the queue is full, the run ends with a `StorageError`."""

    def __init__(self, path: str | os.PathLike[str], *, overwrite: bool = False, recorder: Recorder | None = None):
        """With the run's `recorder`, the account covers the recording too."""
        self.path = Path(path)
        check_output(self.path, overwrite=overwrite)
        self._overwrite, self._recorder = overwrite, recorder
        self._delivered = self._skipped = self._lost = 0

    def start(self, setup: Setup) -> None:
        def build(file: h5py.File) -> None:
            write_header(file, LOG, setup.sensor, setup)
            for name, dtype, rows in ("trials", TRIAL, 256), ("curve", CURVE, 64), ("account", ACCOUNT, 8):
                add_table(file, name, dtype, units_of(dtype), chunk_rows=rows)

        create(self.path, build, overwrite=self._overwrite)
        self._can_wait = not setup.sensor.live
        self._channel = Channel(self.path, "log", ("trials", "account"))

    def block(self, block: Block) -> None:
        self._delivered += len(block.offsets) - 1
        self._skipped += block.skipped
        self._lost += block.lost

    def trial(self, trial: Trial) -> None:
        with self._channel.lock:
            self._channel.batch["trials"] += pack_trial(trial)
        self._channel.added(TRIAL.itemsize, wait=self._can_wait)

    def close(self, account: Account, *, hurry: bool) -> None:
        exposed = self._delivered + self._skipped + self._lost
        stages = {"source": Account(exposed, self._delivered, self._skipped, self._lost), "decisions": account}
        if self._recorder is not None:
            stages["recording"] = self._recorder.account
        rows = np.array([(stage, *astuple(frames)) for stage, frames in stages.items()], ACCOUNT)
        with self._channel.lock:
            self._channel.batch["account"] += rows.tobytes()
        self._channel.close(hurry=hurry)
