"""The report: one HTML file that needs no network and runs no script."""

import base64
import os
from collections.abc import Callable, Iterator, Sequence
from importlib.resources import files
from pathlib import Path

from ..errors import InputError
from ..log.store import check_output, storage_errors, write_whole
from ..log.summary import SAMPLE_TRIALS
from . import tables
from .comparison import comparison_plots
from .entries import Entry, list_names, load_entries
from .export import csv_pages
from .single import run_plots
from .style import Plot
from .tables import text

DETAILED_POINTS = 12
"""A sweep with more points than this gets the comparison and the table, and no plots of each point."""
PLOT_FORMATS = "png", "svg"

_SHORT_TABLE_ROWS = 8
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"

AnyPath = str | os.PathLike[str]


def write_report(
    paths: Sequence[AnyPath],
    out: AnyPath,
    *,
    plots: AnyPath | None = None,
    plot_format: str = "png",
    csv: AnyPath | None = None,
    overwrite: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> None:
    """Report on logs and sweeps. `plots` is a folder for each plot as a file, and `csv` a file for the trials."""
    if not paths or isinstance(paths, str):
        raise InputError("a report needs a list of logs or sweeps.")
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out}: a report's name ends in .html. For pictures add --plots, and for a table --csv.")
    if plot_format not in PLOT_FORMATS:
        raise InputError(f"--plot-format {plot_format}: choose {' or '.join(PLOT_FORMATS)}.")
    _check_outputs([Path(path) for path in (out, csv) if path is not None], paths, overwrite)

    entries = load_entries(paths)
    many_points = sum(entry.sweep is not None for entry in entries) > DETAILED_POINTS
    sections = {"": comparison_plots(entries)} | {
        f"run-{number}-": [] if many_points and entry.sweep else run_plots(entry.run)
        for number, entry in enumerate(entries, 1)
    }
    named = {prefix + plot.name: plot for prefix, section in sections.items() for plot in section}
    pictures = {} if plots is None else {name: Path(plots, f"{name}.{plot_format}") for name in named}
    if plots is not None:
        with storage_errors(Path(plots)):
            Path(plots).mkdir(parents=True, exist_ok=True)
        _check_outputs(list(pictures.values()), paths, overwrite)

    figures: dict[Plot, str] = {}
    for name, plot in named.items():
        progress(len(figures), len(named) + (csv is not None))
        images = plot.images(*dict.fromkeys(["svg", plot_format] if pictures else ["svg"]))
        figures[plot] = _figure(plot, images[0])
        if pictures:
            write_whole(pictures[name], images[-1], overwrite=overwrite)
    grids = ["".join(figures[plot] for plot in section) for section in sections.values()]
    write_whole(Path(out), "\n".join(_page(entries, *grids)).encode(), overwrite=overwrite)
    if csv is not None:
        progress(len(named), len(named) + 1)
        write_whole(Path(csv), csv_pages(entries), overwrite=overwrite)


def _check_outputs(outputs: list[Path], inputs: Sequence[AnyPath], overwrite: bool) -> None:
    taken = {Path(path).resolve() for path in inputs}
    for output in outputs:
        if output.resolve() in taken:
            raise InputError(f"{output}: is already one of the report's files. Choose another name.")
        check_output(output, overwrite=overwrite)
        taken.add(output.resolve())


def _figure(plot: Plot, svg: bytes) -> str:
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
    image = f'<img alt="{text(plot.title)}" src="{source}">'
    return f'<figure class="{"wide" * plot.wide}">{image}<figcaption>{plot.caption}</figcaption></figure>\n'


def _page(entries: Sequence[Entry], comparison: str, *details: str) -> Iterator[str]:
    names = list(dict.fromkeys(entry.sweep or entry.name for entry in entries))
    title = text(list_names(names, most=3))
    yield '<!doctype html><html lang="en"><meta charset="utf-8">'
    yield f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    yield f'<meta name="viewport" content="width=device-width"><title>{title}</title>'
    yield f"<style>{files(__package__).joinpath('page.css').read_text('utf-8')}</style>"
    yield f"<header><p>photonpipe report</p><h1>{title}</h1></header>"
    if len(entries) == 1:
        yield from _run(entries[0], comparison + details[0])
        return
    overview = [tables.runs_table(entries), f'<div class="grid">{comparison}</div>']
    yield from overview if len(entries) <= _SHORT_TABLE_ROWS else reversed(overview)
    described = set()
    for entry, grid in zip(entries, details, strict=True):
        if grid or entry.sweep is None:
            yield f"<details{' open' * (len(entries) == 2)}><summary>{text(entry.name)}</summary>"
            yield from _run(entry, grid)
            yield "</details>"
        elif entry.sweep not in described:
            described.add(entry.sweep)
            yield f"<details><summary>Provenance of {text(entry.sweep)}, at its point {text(entry.run.name)}</summary>"
            yield f'<div class="grid">{tables.provenance_tables(entry.run)}</div></details>'


def _run(entry: Entry, figures: str) -> Iterator[str]:
    run = entry.run
    yield tables.headline(entry)
    for note in _notes(entry):
        yield f'<p class="note">{note}</p>'
    yield f'<div class="grid">{figures}{tables.classes_table(run)}</div>'
    yield f'<div class="grid">{tables.account_table(run)}{tables.latency_table(run)}</div>{tables.summary_table(run)}'
    yield f'<details><summary>Provenance</summary><div class="grid">{tables.provenance_tables(run)}</div></details>'


def _notes(entry: Entry) -> Iterator[str]:
    summary = entry.run.summary
    if not entry.run.finished:
        yield "This run is still going, or its writer was killed. These are the trials that were committed."
    if entry.run.decided and not summary.labelled:
        yield "This run has no labels, so its error is not known."
    if summary.truncated:
        yield (
            f"{summary.truncated:,} of {summary.trials:,} trials ran out of frames, and are in no figure or plot. "
            "Those are the slow ones, so the others understate the exposure and may understate the error."
        )
    if summary.trials > SAMPLE_TRIALS:
        yield (
            f"Medians, percentiles, and the plots of stopping times, confidence and latency come from a uniform sample "
            f"of {SAMPLE_TRIALS:,} trials. All else counts every trial."
        )
    lost = {stage: account.lost for stage, account in entry.run.account.items()}
    if (dropped := lost.get("recording", 0) - lost.get("source", 0)) > 0:
        yield f"The disk fell behind or failed, so the recording lacks {dropped:,} frames that the decisions had."
    if entry.target and summary.error_low > entry.target:
        yield "The error's whole interval lies above its target."
    if summary.labelled and summary.trials > (scenes := entry.run.provenance["sensor"].get("trials") or summary.trials):
        yield f"The run showed its {scenes:,} scenes more than once, so the intervals hold for those scenes alone."
