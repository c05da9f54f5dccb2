"""The report's tables. Every cell is plain text, and is escaped here."""

import html
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from msgspec.structs import astuple

from ..log.curve import error_interval, judge
from ..log.load import Run
from ..log.summary import format_time, percentiles
from .entries import Entry, class_name, exposure_column
from .single import stage_times
from .style import EXPOSURE_LABELS, exposure_text, percent, printable

TABLE_CLASSES = 100
_NOT_KNOWN = "\N{EN DASH}"


def text(value: str) -> str:
    return html.escape(printable(value))


def _table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]], kind: str = "figures") -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{text(cell)}</{tag}>' for cell in cells)}</tr>\n"

    head, body = row("th", header) if header else "", "".join(row("td", cells) for cells in rows)
    return f'<div class="{kind}"><h3>{text(title)}</h3><table>{head}{body}</table></div>' if body else ""


def _error(errors: int, trials: int) -> tuple[str, str]:
    low, high = error_interval(errors, trials)
    return (f"{errors / trials:.2%}", f"{low:.2%} to {high:.2%}") if trials else (_NOT_KNOWN, _NOT_KNOWN)


def _exposure(value: float, column: str) -> str:
    return _NOT_KNOWN if math.isnan(value) else exposure_text(column)(value)


def runs_table(entries: Sequence[Entry]) -> str:
    column = exposure_column([entry.run for entry in entries])
    unit = EXPOSURE_LABELS[column]

    def row(entry: Entry) -> list[str]:
        summary = entry.run.summary
        return [
            entry.name,
            percent(entry.target) if entry.target else "fixed" if entry.is_fixed else _NOT_KNOWN,
            *_error(summary.errors, summary.labelled),
            *(_exposure(getattr(summary, f"{kind}_{column}"), column) for kind in ("mean", "median")),
            _exposure(summary.mean_photons, "photons"),
            *(f"{count:,}" for count in (summary.trials, summary.forced, summary.truncated, summary.lost_frames)),
        ]

    header = "Run", "Target", "Error", "95% interval", f"Mean {unit}", f"Median {unit}", "Mean photons"
    return _table("Runs", [*header, "Trials", "Forced", "Truncated", "Frames lost"], map(row, entries))


def summary_table(run: Run) -> str:
    return _table("Summary", (), [(name.capitalize(), line) for name, line in run.summary.lines().items()], "words")


def account_table(run: Run) -> str:
    rows = ([stage, *(f"{frames:,}" for frames in astuple(account))] for stage, account in run.account.items())
    return _table("Frame account", ("Stage", "Sent", "= Used", "+ Discarded after a stop", "+ Lost"), rows)


def latency_table(run: Run) -> str:
    rows = ([stage, *map(format_time, astuple(percentiles(times_s)))] for stage, times_s in stage_times(run).items())
    return _table("Latency", ("Stage", "p50", "p99", "p99.9", "Max"), rows)


def classes_table(run: Run) -> str:
    """By truth where there are labels, and otherwise by answer."""
    labelled, wrong = judge(run.trials)
    by, counted = ("truth", labelled) if labelled.any() else ("label", ~run.trials["truncated"])
    classes, trials = np.unique(run.trials[by][counted], return_counts=True)
    index, column = np.searchsorted(classes, run.trials[by][counted]), exposure_column([run])
    errors, exposures = (np.bincount(index, values[counted]) for values in (wrong, run.trials[column]))
    shown = np.sort(np.lexsort((-trials, -errors))[:TABLE_CLASSES])
    rows = (
        [class_name(run, int(classes[k])), f"{trials[k]:,}", _exposure(exposures[k] / trials[k], column)]
        + list(_error(errors[k], trials[k])) * (by == "truth")
        for k in shown
    )
    title = "By true class" if by == "truth" else "By answer"
    if len(shown) < len(classes):
        title += f": the {len(shown)} of {len(classes):,} with the most {'errors' if by == 'truth' else 'trials'}"
    header = ["Class", "Trials", f"Mean {EXPOSURE_LABELS[column]}"] + ["Error", "95% interval"] * (by == "truth")
    return _table(title, header, rows)


def provenance_tables(run: Run) -> str:
    parts = run.provenance["decider"], run.provenance["sensor"], run.provenance["settings"]
    software = {"started": run.provenance["started"], **run.provenance["versions"]}
    titled = zip(("Test", "Sensor", "Settings", "Software"), (*parts, software), strict=True)
    return "".join(_table(title, (), _flat(part), "words") for title, part in titled)


def _flat(values: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in values.items():
        if name == "reference":
            continue
        for key, item in value.items() if isinstance(value, dict) else [(name, value)]:
            if item is not None and item != []:
                yield key, item if isinstance(item, str) else json.dumps(item, ensure_ascii=False)
