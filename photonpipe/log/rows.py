"""The rows of a log's tables."""

import struct
from typing import Any

import numpy as np
from msgspec.structs import astuple, fields
from numpy.typing import NDArray

from ..pipeline.records import Account, Trial

Columns = dict[str, NDArray[Any]]

_CODES = {int: "q", float: "d", bool: "?"}
_ROW = struct.Struct("<" + "".join(_CODES[field.type] for field in fields(Trial)))

TRIAL = np.dtype([(field.name, "<" + _CODES[field.type]) for field in fields(Trial)])
ACCOUNT = np.dtype([("stage", "S16"), *((field.name, "<i8") for field in fields(Account))])

_COUNTED = {
    "frames": (
        *("frame", "frames", "overshoot", "earliest", "latest"),
        *("sent", "used", "discarded", "lost", "dropped", "skipped"),
    ),
    "s": ("s",),
    "photons per white pixel": ("ppp",),
    "photons": ("photons",),
    "pixel-frames": ("dose",),
    "probability": ("confidence", "accuracy", "low", "high"),
}


def units_of(dtype: np.dtype[Any]) -> dict[str, str]:
    """The unit of each column that has one, which the last word of its name tells."""
    words = {column: column.rpartition("_")[2] for column in dtype.names or ()}
    return {column: unit for column, word in words.items() for unit, ends in _COUNTED.items() if word in ends}


def pack_trial(trial: Trial) -> bytes:
    """One row of `TRIAL`."""
    return _ROW.pack(*astuple(trial))


def to_columns(rows: NDArray[np.void]) -> Columns:
    return {name: rows[name].copy() for name in rows.dtype.names or ()}
