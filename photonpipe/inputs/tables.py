"""Label lists, priors and cost matrices, as spreadsheets and people write them."""

import csv
import math
import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..limits import MAX_CLASSES
from ..sources.block import NOTHING, UNKNOWN
from .arrays import load_array
from .listing import natural_order
from .text import read_text

FilePath = str | os.PathLike[str]

_LABEL_HEADER = re.compile(r"((true|ground)[ _]?)?(label|truth|class|digit|target|category)s?([ _]?(name|id))?|y")
_PRIOR_HEADER = re.compile(r"prior|probability|weight|share|frequency|count|p")
# A spreadsheet's #N/A or #DIV/0! is no comment: dropping its row would shift those below.
_COMMENT = re.compile(r"sep=|#(?!N/A|[A-Z/0]+[!?])")
_MARKS = {"-1": NOTHING, "nothing": NOTHING, "-2": UNKNOWN, "?": UNKNOWN}


@dataclass(frozen=True, eq=False)
class Labels:
    truths: NDArray[np.int64]
    """An index into `names` for each trial, or NOTHING, or UNKNOWN."""
    names: tuple[str, ...]


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_labels(path: FilePath) -> Labels:
    """One class a line, by number or by name. In a table, the column headed `label`. Or a .npy array."""
    if Path(path).suffix.lower() == ".npy":
        return labels_from_array(load_array(path), path)
    rows = _read_rows(path)
    for header, row in enumerate(rows[:10]):
        if columns := _headed(row, _LABEL_HEADER):
            if len(columns) > 1:
                raise InputError(f"{path}, line {row.line}: several columns may hold the labels. Keep only one.")
            # Further down a plain list, such a word is a class like any other.
            if header == 0 or len(row.cells) > 1 or all(_is_number(each.cells[0]) for each in rows[header + 1 :]):
                return _labels_from_text(_column(rows[header + 1 :], columns[0], len(row.cells), path), path)
    if len(rows) == 1:
        return _labels_from_text(rows[0].cells, path)
    if wide := next((row for row in rows if len(row.cells) > 1), None):
        raise InputError(f"{path}, line {wide.line}: there are several columns. Head the right one with 'label'.")
    cells = [row.cells[0] for row in rows]
    has_header = not _is_number(cells[0]) and cells[0].casefold() not in _MARKS and all(map(_is_number, cells[1:]))
    return _labels_from_text(cells[has_header:], path)


def labels_from_array(values: NDArray[Any], path: FilePath, names: NDArray[Any] | None = None) -> Labels:
    """Class numbers, class names or one-hot rows. Numbers index `names`, or else are their own names."""
    if values.ndim == 2 and values.shape[1] > 1 and np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all():
        values = values.argmax(1)
    if not values.size or values.size != max(values.shape, default=1) or values.dtype.kind not in "buifUS":
        raise InputError(f"{path}: the labels are {values.dtype} {values.shape}. Give a list of numbers or names.")
    values = values.ravel()
    if values.dtype.kind in "US":
        return _labels_from_text(_as_text(values), path)
    classes = MAX_CLASSES if names is None else names.size
    if len(wrong := values[~((values >= UNKNOWN) & (values < classes) & (values == np.floor(values)))]):
        raise InputError(f"{path}: {wrong[0]} is not a class. Use whole numbers below {classes:,}, or -1 for nothing.")
    truths = values.astype(np.int64)
    return Labels(truths, tuple(map(str, range(truths.max() + 1)) if names is None else _as_text(names)))


def class_indices(names: Sequence[str], labels: Sequence[str], where: FilePath) -> NDArray[np.int64]:
    """Where each name stands among a model's labels: by name if all of them match, and otherwise as numbers."""
    numbers = [str(index) for index in range(len(labels))]
    for spell, known in (str, labels), (_folded, labels), (str, numbers):
        positions = {spell(label): index for index, label in enumerate(known)}
        if all(spell(name) in positions for name in names):
            return np.array([positions[spell(name)] for name in names], np.int64)
    unnamed = [name for name in names if _folded(name) not in map(_folded, labels)]
    stranger = next((name for name in unnamed if name not in numbers), unnamed[0])
    shown = ", ".join(labels[:20]) + (", ..." if len(labels) > 20 else "")
    raise InputError(f"{where}: there is no class {stranger!r}. Use the names {shown}, or their numbers from 0.")


def read_priors(path: FilePath, labels: Sequence[str]) -> NDArray[np.float64]:
    """One number a class, in a column or a row. Names beside or above the numbers may give them in any order."""
    if Path(path).suffix.lower() == ".npy":
        return _checked_array(path, (len(labels),))
    rows = _read_rows(path)
    names, values = _headed(rows[0], _LABEL_HEADER), _headed(rows[0], _PRIOR_HEADER)
    if len(names) == len(values) == 1 and not _names_all(rows[0], labels):
        rows = [_Row(line, [cells[n] for n in names + values if n < len(cells)] or cells) for line, cells in rows]
    elif sum(row.cells[0] == "0" and len(row.cells) == 2 for row in rows) > 1:
        # No class is named twice, so this is one column, split at its decimal commas.
        rows = [_Row(row.line, [",".join(row.cells)]) for row in rows]
    if len(rows[-1].cells) == len(labels) and (len(rows) == 1 or (len(rows) == 2 and _names_all(rows[0], labels))):
        order = _order(rows[0].cells, labels, path) if len(rows) == 2 else slice(None)
        return _numbers(rows[-1], path)[order]
    rows = _body(rows, len(labels), path)
    width = min(len(rows[-1].cells), 2)
    priors = np.concatenate([_numbers(_Row(row.line, _cells(row, width, path)[-1:]), path) for row in rows])
    return priors[_order([row.cells[0] for row in rows], labels, path)] if width == 2 else priors


def read_costs(path: FilePath, labels: Sequence[str]) -> NDArray[np.float64]:
    """A row for each truth and a column for each answer. Names along the top or the side may give any order."""
    classes = len(labels)
    if Path(path).suffix.lower() == ".npy":
        return _checked_array(path, (classes, classes))
    rows = _read_rows(path)
    header = rows[-classes - 1] if len(rows) > classes and len(rows[-classes - 1].cells) >= classes else None
    body = _body([row for row in rows if row is not header], classes, path)
    named_rows = len(body[0].cells) == classes + 1
    costs = np.array([_numbers(_Row(r.line, _cells(r, classes + named_rows, path)[named_rows:]), path) for r in body])
    answers = _order(header.cells[-classes:], labels, f"{path}, line {header.line}") if header else None
    truths = _order([row.cells[0] for row in body], labels, path) if named_rows else None
    # Names on one side alone order both, since the matrix is square.
    orders = [order for order in (truths, answers) if order is not None]
    return costs[np.ix_(orders[0], orders[-1])] if orders else costs


def _read_rows(path: FilePath) -> list[_Row]:
    """The rows that hold anything, less comments and the empty cells at their ends."""
    lines = read_text(path).split("\n")
    numbered = [(n, line) for n, line in enumerate(lines, 1) if line.strip() and not _COMMENT.match(line)]
    last_line = numbered[-1][1] if numbered else ""
    delimiter = next((mark for mark in "\t;|" if mark in last_line.strip()), ";" if ";" in last_line else ",")
    rows = []
    for number, line in numbered:
        try:
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
        except csv.Error as error:
            raise InputError(f"{path}, line {number}: {error}. Save the table as CSV.") from None
        while cells and not cells[-1]:
            cells.pop()
        if len(cells) == 1 and all(map(_is_number, cells[0].split())):
            cells = cells[0].split()
        if cells:
            rows.append(_Row(number, cells))
    if not rows:
        raise InputError(f"{path}: the file is empty. Check the path.")
    _check_points(rows, path)
    filled = {index for row in rows for index, cell in enumerate(row.cells) if cell}
    return [_Row(line, [cell for index, cell in enumerate(cells) if index in filled]) for line, cells in rows]


def _check_points(rows: list[_Row], path: FilePath) -> None:
    """Beside decimal commas, 1.200 may be a little over one or twelve hundred."""
    if any("," in cell and _is_number(cell) for row in rows for cell in row.cells):
        for line, cell in ((row.line, cell) for row in rows for cell in row.cells):
            if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", cell):
                raise InputError(f"{path}, line {line}: {cell!r} is ambiguous. Write numbers with no thousands mark.")


def _headed(row: _Row, header: re.Pattern[str]) -> list[int]:
    return [index for index, cell in enumerate(row.cells) if header.fullmatch(cell.casefold())]


def _body(rows: list[_Row], classes: int, path: FilePath) -> list[_Row]:
    """A row for each class, below any title and header."""
    body = rows[next((index for index, row in enumerate(rows) if _is_number(row.cells[-1].replace(",", "."))), 0) :]
    if len(body) != classes:
        raise InputError(
            f"{path}: its numbers start on line {body[0].line} and fill {len(body)} rows, for {classes} classes. "
            "Give each class a row that ends in a number."
        )
    return body


def _cells(row: _Row, width: int, path: FilePath) -> list[str]:
    if len(row.cells) != width:
        raise InputError(f"{path}, line {row.line}: it has {len(row.cells)} values. Give it {width}.")
    return row.cells


def _column(rows: list[_Row], column: int, width: int, path: FilePath) -> list[str]:
    for row in rows:
        if len(row.cells) > width or column >= len(row.cells) or not row.cells[column]:
            raise InputError(f"{path}, line {row.line}: no single label stands under the header. Write ? if unknown.")
    return [row.cells[column] for row in rows]


def _numbers(row: _Row, path: FilePath) -> NDArray[np.float64]:
    values = np.array([_number(cell) for cell in row.cells])
    for cell, value in zip(row.cells, values, strict=True):
        if not 0 <= value < math.inf:
            raise InputError(f"{path}, line {row.line}: {cell!r} is not a plain number of 0 or more. Write it as 1.5.")
    return values


def _number(cell: str) -> float:
    """NaN for anything but a number, and for 1,000, which may be one or a thousand."""
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
        return math.nan
    try:
        return float(cell.removesuffix("%").replace(",", ".")) / (100 if cell.endswith("%") else 1)
    except ValueError:
        return math.nan


def _is_number(cell: str) -> bool:
    return math.isfinite(_number(cell))


def _names_all(row: _Row, labels: Sequence[str]) -> bool:
    return sorted(map(_folded, row.cells)) == sorted(map(_folded, labels))


def _order(names: Sequence[str], labels: Sequence[str], where: FilePath) -> NDArray[np.intp]:
    """For each label, its place among the names."""
    indices = class_indices(names, labels, where)
    if len(set(indices.tolist())) != len(labels):
        raise InputError(f"{where}: a class is named twice. Name each once, and write decimals with a point.")
    return np.argsort(indices)


def _checked_array(path: FilePath, shape: tuple[int, ...]) -> NDArray[np.float64]:
    values = load_array(path)
    if values.shape != shape or values.dtype.kind not in "buif" or not ((values >= 0) & (values < math.inf)).all():
        raise InputError(f"{path}: it holds {values.dtype} {values.shape}. Give {shape} finite numbers of 0 or more.")
    return values.astype(np.float64)


def _labels_from_text(cells: list[str], path: FilePath) -> Labels:
    spellings = {cell: f"{_number(cell):.15g}" if _is_number(cell) else _composed(cell) for cell in set(cells)}
    names = sorted({name for name in spellings.values() if name.casefold() not in _MARKS}, key=natural_order)
    if not cells or len(names) > MAX_CLASSES:
        raise InputError(f"{path}: it names {len(names):,} classes. Give one label a line, of {MAX_CLASSES:,} at most.")
    indices = {name: index for index, name in enumerate(names)}
    truths = {cell: indices[name] if name in indices else _MARKS[name.casefold()] for cell, name in spellings.items()}
    return Labels(np.array([truths[cell] for cell in cells], np.int64), tuple(names))


def _as_text(values: NDArray[Any]) -> list[str]:
    return [each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in values.ravel().tolist()]


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _folded(name: str) -> str:
    return _composed(name).casefold()
