"""What runs on a Dask worker. All arguments are text, bytes or lists of them, and the scheduler imports this too."""

import shutil
from pathlib import Path
from typing import Any

import msgspec

from .grid import Job

Copies = dict[str, tuple[str, str]]
"""For each path of the user's: the key of its copy, and its last name."""
Reply = bytes | tuple[str, list[str]]
"""A job's result or, if the worker lacks some of its files, the worker's address and their paths."""

_COMPLETE = ".complete"


def store(sweep: str, key: str, pieces: list[tuple[str, int, bytes]], is_last: bool, dask_worker: Any) -> None:
    """Write each piece at its offset in its file."""
    folder = _folder(dask_worker, sweep) / key
    folder.mkdir(parents=True, exist_ok=True)
    for name, offset, content in pieces:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("r+b" if offset else "wb") as file:
            file.seek(offset)
            file.write(content)
    if is_last:
        (folder / _COMPLETE).touch()


def discard(sweep: str, key: str, dask_worker: Any) -> None:
    """Delete one copy or, with an empty key, all of the sweep's."""
    shutil.rmtree(_folder(dask_worker, sweep) / key, ignore_errors=True)


def work(sweep: str, job: bytes, copies: bytes) -> Reply:
    from distributed import get_worker

    from .inputs import with_copies
    from .point import run_point

    worker = get_worker()
    folder, listed = _folder(worker, sweep), msgspec.json.decode(copies, type=Copies)
    if missing := [path for path, (key, _) in listed.items() if not (folder / key / _COMPLETE).exists()]:
        return worker.address, missing
    here = {path: str(folder / key / name) for path, (key, name) in listed.items()}
    moved = with_copies(msgspec.json.decode(job, type=Job), here)
    return msgspec.json.encode(run_point(moved, {copy: path for path, copy in here.items()}))


def _folder(worker: Any, sweep: str) -> Path:
    return Path(worker.local_directory, f"photonpipe-{sweep}")
