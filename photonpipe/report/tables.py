"""The report's tables. Every cell is plain text, and is escaped here."""

import html
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from msgspec.structs import astuple

from ..log.curve import error_interval
from ..log.summary import format_time, percentiles
from ..sources.block import UNKNOWN
from .digest import Digest
from .entries import Entry, class_name, exposure_column
from .single import STAGES, stage_times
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


def headline(entry: Entry) -> str:
    """The few figures that a reader wants first."""
    run, summary, column = entry.run, entry.run.summary, exposure_column([entry.run])
    tiles = [("Trials", f"{summary.trials:,}", f"{summary.forced:,} forced, {summary.truncated:,} truncated")]
    if summary.labelled:
        error, interval = _error(summary.errors, summary.labelled)
        target = f" (target {percent(entry.target)})" if entry.target else ""
        tiles.append((f"Error{target}", error, f"95%: {interval}"))
    if run.decided:
        unit = "" if column == "exposure_s" else f" {EXPOSURE_LABELS[column]}"
        mean = _exposure(getattr(summary, f"mean_{column}"), column)
        tiles.append(("Mean exposure", mean + unit, f"{summary.mean_photons:,.1f} photons"))
    if summary.latency.p50_s > 0:
        tiles.append(
            ("Median latency", format_time(summary.latency.p50_s), f"p99 {format_time(summary.latency.p99_s)}")
        )
    lost = run.account["decisions"].lost if "decisions" in run.account else summary.lost_frames
    tiles.append(("Frames lost", f"{lost:,}", f"{summary.gaps:,} trials with a gap"))
    cells = ("<div><p>{}</p><b>{}</b><p>{}</p></div>".format(*map(text, tile)) for tile in tiles)
    return f'<div class="tiles">{"".join(cells)}</div>'


def summary_table(run: Digest) -> str:
    return _table("Summary", (), [(name.capitalize(), line) for name, line in run.summary.lines().items()], "words")


def account_table(run: Digest) -> str:
    rows = ([stage, *(f"{frames:,}" for frames in astuple(account))] for stage, account in run.account.items())
    return _table("Frame account", ("Stage", "Sent", "= Used", "+ Discarded after a stop", "+ Lost"), rows)


def latency_table(run: Digest) -> str:
    rows = (
        [STAGES[column], *map(format_time, (*astuple(percentiles(times_s))[:-1], run.slowest_s[column]))]
        for column, times_s in stage_times(run).items()
    )
    return _table("Latency", ("Stage", "p50", "p99", "p99.9", "Max"), rows)


def classes_table(run: Digest) -> str:
    """By truth where there are labels, and otherwise by answer."""
    outcomes, column = run.outcomes, exposure_column([run])
    by = "truth" if run.summary.labelled else "label"
    counted = outcomes[by] != UNKNOWN
    wrong = (outcomes["truth"] != UNKNOWN) & (outcomes["truth"] != outcomes["label"])
    classes, index = np.unique(outcomes[by][counted], return_inverse=True)
    summed = outcomes["trials"], outcomes["trials"] * wrong, outcomes[column]
    trials, errors, exposures = (np.bincount(index, values[counted]) for values in summed)
    shown = np.sort(np.lexsort((-trials, -errors))[:TABLE_CLASSES])
    rows = (
        [class_name(run, int(classes[k])), f"{trials[k]:,.0f}", _exposure(exposures[k] / trials[k], column)]
        + list(_error(errors[k], trials[k])) * (by == "truth")
        for k in shown
    )
    title = "By true class" if by == "truth" else "By answer"
    if len(shown) < len(classes):
        title += f": the {len(shown)} of {len(classes):,} with the most {'errors' if by == 'truth' else 'trials'}"
    header = ["Class", "Trials", f"Mean {EXPOSURE_LABELS[column]}"] + ["Error", "95% interval"] * (by == "truth")
    return _table(title, header, rows)


def provenance_tables(run: Digest) -> str:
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
