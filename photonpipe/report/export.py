"""Trials as CSV that a spreadsheet can open safely."""

import re
from collections.abc import Iterator, Sequence
from functools import cache

import msgspec

from ..log.rows import TRIAL
from .entries import Entry, class_name

# Where the list separator is a semicolon or a tab, a spreadsheet starts a new cell at one, even inside quotes.
_FORMULA_START = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])")
_READS_AS_NUMBER = re.compile(r"(?!(0|[1-9]\d{0,14})$)[\s.]*\d[\d\s.,:/%eE+-]*")


def text_cell(text: str) -> bytes:
    """An apostrophe goes before what a spreadsheet would run as a formula, or rewrite as a number or a date."""
    guarded = f"'{text}" if _READS_AS_NUMBER.fullmatch(text) else _FORMULA_START.sub(r"\1'", text)
    return '"{}"'.format(guarded.replace('"', '""').replace("\0", "\\x00")).encode(errors="backslashreplace")


def csv_pages(entries: Sequence[Entry]) -> Iterator[bytes]:
    """The byte-order mark tells Excel that this is UTF-8. A value that is not known is an empty cell."""
    yield ",".join(["run", "label_name", "truth_name", *(TRIAL.names or ())]).encode("utf-8-sig") + b"\r\n"
    for entry in entries:
        yield from _rows(entry)


def _rows(entry: Entry) -> Iterator[bytes]:
    @cache
    def names(label: int, truth: int) -> bytes:
        return b",".join(map(text_cell, (entry.name, class_name(entry.run, label), class_name(entry.run, truth))))

    for trials in entry.run.pages():
        page = {name: trials[name].tolist() for name in TRIAL.names or ()}
        # A JSON array of numbers is a line of CSV, and msgspec prints them several times as fast as the csv module.
        numbers = msgspec.json.encode(list(zip(*page.values(), strict=True)))[2:-2].replace(b"null", b"").split(b"],[")
        yield b"".join(map(b"%b,%b\r\n".__mod__, zip(map(names, page["label"], page["truth"]), numbers, strict=True)))
