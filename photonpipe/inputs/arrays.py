"""A user's small arrays, read whole. Pickled objects are never loaded."""

import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from .damage import reading

MAX_ARRAY_BYTES = 16 << 30
"""The most that is read into memory at once. Recordings stream, and have no such limit."""


def load_array(path: str | os.PathLike[str]) -> NDArray[Any]:
    """A .npy file's array, in this machine's byte order and in C order."""
    with reading(path, "a .npy array"), Path(path).open("rb") as file:
        check_size(path, os.fstat(file.fileno()).st_size)
        return native(np.lib.format.read_array(file, allow_pickle=False))


def load_archive(path: str | os.PathLike[str]) -> dict[str, NDArray[Any]]:
    """Every array of a .npz file, by name."""
    with reading(path, "a .npz archive"), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        check_size(path, sum(member.file_size for member in members))
        return {
            member.filename.removesuffix(".npy"): native(
                np.lib.format.read_array(archive.open(member), allow_pickle=False)
            )
            for member in members
        }


def native(array: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def check_size(path: str | os.PathLike[str], size_bytes: int) -> None:
    if size_bytes > MAX_ARRAY_BYTES:
        raise InputError(f"{path}: it holds {size_bytes:,} bytes, past the limit of {MAX_ARRAY_BYTES:,}. Use a part.")
