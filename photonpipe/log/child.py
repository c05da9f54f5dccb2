"""The process that writes a log or a recording. It imports little, since a run waits for it to start."""

import os
import signal
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import StorageError
from .blocks import table_rows
from .channel import receive
from .curve import Curve
from .store import Store

Batches = Iterable[dict[str, bytes]]
Appends = Iterator[tuple[str, NDArray[Any]]]


def _log(store: Store, batches: Batches) -> Appends:
    curve = Curve()
    for batch in batches:
        trials = np.frombuffer(batch["trials"], store.dtypes["trials"])
        yield "trials", trials
        curve.add(trials)
        if batch["account"]:
            yield "curve", curve.rows()
            yield "account", np.frombuffer(batch["account"], store.dtypes["account"])


def _recording(store: Store, batches: Batches) -> Appends:
    for batch in batches:
        yield from table_rows(batch).items()


def main(kind: str, path: str) -> None:
    # A signal to the whole job must not end this process before its parent has handed over the last rows.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    replies = os.fdopen(sys.stdout.fileno(), "wb", buffering=0)
    try:
        store = Store(Path(path))
        for table, rows in {"log": _log, "recording": _recording}[kind](store, receive(sys.stdin.buffer, replies)):
            store.append(table, rows)
    except StorageError as error:
        replies.write(os.fsencode(" ".join(f"{error} Earlier rows are whole.".splitlines()) + "\n"))
    os._exit(0)  # The file is complete, and HDF5 has nothing to add to it.


if __name__ == "__main__":
    main(*sys.argv[1:])
