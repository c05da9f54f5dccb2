"""Growing HDF5 tables that are whole whenever their writer is killed.

HDF5 flushes its structures in an order that leaves a file broken between two writes. So the library never writes to
the disk here: its writes are held back, then made in an order in which nothing points to what is not there yet.
It also never meets a full disk, which would crash it.
"""

import io
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from ..errors import StorageError

CHUNK_BYTES = 1 << 17
# A kill can cut a write at the edge of a page, so each table's header and each node of its index has a page to itself.
_PAGE_ALIGNED = {"alignment_threshold": 256, "alignment_interval": 4096}
_INDEX_NODE = b"TREE"
_INDEX_LEVEL_BYTE = 5


@contextmanager
def storage_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"{path}: cannot be written ({error.strerror or error}). Free some space, or choose another path."
        ) from None


def check_output(path: Path, *, overwrite: bool) -> None:
    """Refuse a path that a new file cannot, or may not, take."""
    with storage_errors(path):
        if path.exists() and not path.is_file():
            raise StorageError(f"{path}: is a folder or a device. Give the name of a file.")
        if path.exists() and not overwrite:
            raise StorageError(f"{path}: exists already. Choose another name, or replace it with --overwrite.")
        if not path.resolve().parent.is_dir():
            raise StorageError(f"{path}: its folder does not exist. Make the folder, or choose another path.")


def write_whole(path: Path, content: bytes | Iterable[bytes], *, overwrite: bool) -> None:
    """Make a file appear complete or not at all."""
    check_output(path, overwrite=overwrite)
    target = path.resolve()
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    with storage_errors(path):
        try:
            with partial.open("xb") as file:
                file.writelines([content] if isinstance(content, bytes) else content)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def create(path: Path, build: Callable[[h5py.File], None], *, overwrite: bool) -> None:
    """Make a file with all its groups, attributes and empty tables. Only rows can be added later."""
    image = io.BytesIO()
    with h5py.File(image, "w", libver="earliest", **_PAGE_ALIGNED) as file:
        build(file)
    write_whole(path, image.getvalue(), overwrite=overwrite)


def add_table(
    group: h5py.Group, name: str, dtype: np.dtype[Any], units: dict[str, str], *, chunk_rows: int = CHUNK_BYTES
) -> None:
    rows = max(1, min(chunk_rows, CHUNK_BYTES // dtype.itemsize))
    table = group.create_dataset(name, (0,), dtype, maxshape=(None,), chunks=(rows,), fill_time="never")
    table.attrs.update({f"{column}_unit": unit for column, unit in units.items()})


class Store:
    """Appends to the tables of a file from `create`. After an error, close it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with storage_errors(path):
            self._disk = _OrderedFile(path)
        # Without a chunk cache, rows go straight to their place and no byte of them is written twice.
        self._file = h5py.File(self._disk, "r+", libver="earliest", rdcc_nbytes=0, **_PAGE_ALIGNED)
        self._tables = {name: item for name, item in self._file.items() if isinstance(item, h5py.Dataset)}
        self.dtypes: dict[str, np.dtype[Any]] = {name: table.dtype for name, table in self._tables.items()}

    def append(self, name: str, rows: NDArray[Any]) -> None:
        """Add all of these rows or, if the process dies meanwhile, none."""
        if len(rows) == 0:
            return
        table = self._tables[name].id
        (start,) = table.shape
        table.set_extent((start + len(rows),))
        target = table.get_space()
        target.select_hyperslab((start,), (len(rows),))
        # h5py's own indexing would build the type again for each call, which costs more than the write.
        typed = np.ascontiguousarray(rows, self.dtypes[name])
        table.write(h5py.h5s.create_simple(rows.shape), target, typed, table.get_type())
        self._file.flush()
        with storage_errors(self._path):
            self._disk.commit()

    def close(self) -> None:
        """Writes nothing, since the file is complete after every append."""
        self._file.close()
        self._disk.file.close()


class _OrderedFile(io.RawIOBase):
    """The file as HDF5 sees it. Nothing that it writes reaches the disk before `commit`."""

    def __init__(self, path: Path) -> None:
        self.file = path.open("r+b", buffering=0)
        self._position = 0
        self._size = self._committed_size = self.file.seek(0, os.SEEK_END)
        self._held: dict[int, bytes] = {}
        self._structures: set[int] = set()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (self._size if whence == os.SEEK_END else 0)
        return self._position

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        # HDF5 reads only its own structures here, and must read or make each before it can change it.
        self._structures.add(self._position)
        self.file.seek(self._position)
        return self.file.readinto(buffer)

    def write(self, buffer: Any) -> int:
        self._held[self._position] = bytes(buffer)
        return len(self._held[self._position])

    def truncate(self, size: int | None = None) -> int:
        self._size = max(self._size, size or 0)
        return self._size

    def commit(self) -> None:
        held, self._held = self._held, {}
        if self._size > self._committed_size:
            self.file.truncate(self._size)
        for address, content in sorted(held.items(), key=self._turn):
            self.file.seek(address)
            remaining = memoryview(content)
            while remaining:
                remaining = remaining[self.file.write(remaining) :]
            if content.startswith(_INDEX_NODE):
                self._structures.add(address)
        self._committed_size = self._size

    def _turn(self, write: tuple[int, bytes]) -> tuple[int, int]:
        address, content = write
        if address not in self._structures:
            return 0, address  # Rows and new nodes, which nothing points to yet.
        if address == 0:
            return 1, 0  # The superblock, with the file's new length.
        if content.startswith(_INDEX_NODE):
            return 2, -content[_INDEX_LEVEL_BYTE]  # A parent learns of a new node before the old one gives up entries.
        return 3, 0  # The table's header, with its new length. This is the commit.
