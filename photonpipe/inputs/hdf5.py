"""Opening an HDF5 file that may come from anywhere."""

import os
from contextlib import AbstractContextManager, ExitStack

import h5py

from ..errors import InputError
from .damage import reading


def hdf5_errors(path: str | os.PathLike[str]) -> AbstractContextManager[None]:
    return reading(path, "HDF5")


def open_hdf5(path: str | os.PathLike[str]) -> h5py.File:
    """Open for reading, even while another process writes. A file that refers to other files is refused whole."""
    with hdf5_errors(path), ExitStack() as on_error:
        file = on_error.enter_context(h5py.File(path, "r", locking=False))
        if (name := _find_outside_reference(file)) is not None:
            raise InputError(f"{path}: {name!r} points to data in another file. Save the data in this file itself.")
        on_error.pop_all()
    return file


def _find_outside_reference(file: h5py.File) -> str | None:
    # The walk follows hard links alone, so the check itself opens nothing outside.
    links: list[tuple[bytes, int]] = []
    file.id.links.visit(lambda name, link: links.append((name, link.type)), info=True)
    for name, kind in links:
        if kind == h5py.h5l.TYPE_SOFT:
            continue
        if kind != h5py.h5l.TYPE_HARD:
            return name.decode(errors="replace")
        item = h5py.h5o.open(file.id, name)
        if isinstance(item, h5py.h5d.DatasetID):
            storage = item.get_create_plist()
            if storage.get_external_count() or storage.get_layout() == h5py.h5d.VIRTUAL:
                return name.decode(errors="replace")
    return None
