"""The plots that set runs side by side: above all, error against exposure."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Annotated, Any

import msgspec
import numpy as np
from matplotlib.axes import Axes
from msgspec import Meta, Struct

from . import style
from .entries import GOAL_AXES, Entry, describe, exposure_column, list_names
from .single import tail
from .style import Plot

_CLOCK_COLUMNS = {"photons": "photons", "frames": "frames", "ppp": "exposure_ppp"}

_Curve = list[tuple[Annotated[float, Meta(gt=0, le=1e12)], Annotated[float, Meta(ge=0, le=1)]]]


class Reference(Struct, frozen=True):
    """What a model's file says that it did on held-out trials: pairs of exposure, on its clock, and error."""

    trials: Annotated[int, Meta(gt=0, le=1 << 40)]
    sequential: _Curve
    fixed: _Curve


def comparison_plots(entries: Sequence[Entry]) -> list[Plot]:
    ended = [entry for entry in entries if entry.run.decided]
    labelled = [entry for entry in ended if entry.run.summary.labelled]
    plots = [_error_against_exposure(labelled)] if labelled else []
    for number, (axis, points) in enumerate(_numeric_axes(ended).items(), 1):
        shown = style.printable(axis, 30)
        if judged := [entry for entry in points if entry.run.summary.labelled]:
            caption = "Bands are 95% intervals. Dotted lines are the error targets."
            draw = partial(_along, judged, axis, None)
            plots.append(Plot(f"error-against-axis-{number}", f"Error against {shown}", caption, draw))
        draw = partial(_along, points, axis, exposure_column([entry.run for entry in points]))
        plots.append(
            Plot(f"exposure-against-axis-{number}", f"Exposure against {shown}", "The mean over trials.", draw)
        )
    logs = [entry for entry in ended if entry.sweep is None and not entry.is_fixed]
    if 1 < len(logs) <= len(style.COLOURS):
        caption = "The share of each run's trials that had been decided by each exposure."
        plots.append(Plot("stopping-times", "Stopping times", caption, partial(_decided_by, logs), wide=True))
    return plots


def _grouped(entries: Sequence[Entry], key: Callable[[Entry], Hashable]) -> list[list[Entry]]:
    groups: dict[Hashable, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(key(entry), []).append(entry)
    return list(groups.values())


def _reference(entries: Sequence[Entry]) -> tuple[Reference, str] | None:
    """The model's own curves and their measure of exposure, if there is one model and no better source for them."""
    deciders = [entry.run.provenance["decider"] for entry in entries]
    if any(entry.is_fixed for entry in entries) or any(
        d.get("reference") != deciders[0].get("reference") for d in deciders
    ):
        return None
    try:
        reference = msgspec.convert(deciders[0].get("reference"), Reference)
    except msgspec.ValidationError:
        return None
    column = _CLOCK_COLUMNS.get(str(deciders[0].get("clock")), "frames")
    return (reference, column) if all(_mean(entry, column) > 0 for entry in entries) else None


def _mean(entry: Entry, column: str) -> float:
    return float(getattr(entry.run.summary, f"mean_{column}"))


def _error_against_exposure(entries: Sequence[Entry]) -> Plot:
    found = _reference(entries)
    caption = "Each point is a run's error at its mean exposure, with its 95% interval. "
    if found:
        caption += (
            f"The grey curves were not measured here: they come from the model's file, from {found[0].trials:,} "
            "held-out trials under the light and the sensor that it was trained for. "
        )
    if not any(entry.is_fixed for entry in entries):
        caption += "For a fixed-exposure curve on these scenes, add runs or a sweep made with --exposure-frames."
    reference, column = found or (None, exposure_column([entry.run for entry in entries]))
    draw = partial(_curves, entries, reference, column)
    return Plot("error-against-exposure", "Error against exposure", caption.strip(), draw, wide=True)


def _curves(entries: Sequence[Entry], reference: Reference | None, column: str, axes: Axes) -> None:
    exposures, shares = [_mean(entry, column) for entry in entries], []
    if reference:
        for name, pairs, dashes in ("sequential", reference.sequential, "-"), ("fixed exposure", reference.fixed, "--"):
            if pairs:
                x, error = np.array(sorted(pairs)).T
                line = {"color": style.GREY, "linestyle": dashes, "marker": "", "label": f"{name}, held out"}
                shares += style.error_band(axes, x, error * reference.trials, [reference.trials] * len(x), **line)
                exposures += x.tolist()
    several_sweeps = len({entry.sweep for entry in entries}) > 1
    groups = _grouped(entries, lambda entry: entry.conditions)
    for colour, alike in zip(itertools.cycle(style.COLOURS), groups):
        for series in _grouped(alike, lambda entry: entry.is_fixed):
            series.sort(key=lambda entry: _mean(entry, column))
            label = _series_name(series, several_sweeps)
            shade = style.RED if len(groups) == 1 and series[0].is_fixed else colour
            shares += _errors(axes, series, [_mean(entry, column) for entry in series], shade, label)
    logs = [entry for entry in entries if entry.sweep is None]
    for entry in logs if 1 < len(logs) <= 8 else ():
        place = _mean(entry, column), entry.run.summary.error
        axes.annotate(style.printable(entry.name, 24), place, (6, 5), textcoords="offset points", size=8)
    shares += _targets(axes, entries) if len(entries) == 1 else []
    style.log_axis(axes, "x", exposures, style.exposure_text(column))
    style.share_axis(axes, "y", shares)
    axes.set(xlabel=f"Mean exposure ({style.EXPOSURE_LABELS[column]})", ylabel="Error")
    if len(entries) == 1 and column != "exposure_ppp" and (ppp := _mean(entries[0], "exposure_ppp")) > 0:
        scale = ppp / _mean(entries[0], column)
        top = axes.secondary_xaxis("top", (lambda x: np.multiply(x, scale), lambda x: np.divide(x, scale)))
        top.set_xlabel("PPP, at this run's mean light")
        low, high = axes.get_xlim()
        style.round_ticks(top.xaxis, low * scale, high * scale, style.number)
    style.legend(axes, loc="upper left", bbox_to_anchor=(1.01, 1))


def _series_name(series: Sequence[Entry], with_sweep: bool) -> str:
    first, test = series[0], "fixed exposure" if series[0].is_fixed else "sequential"
    if first.sweep is None:
        return f"{test}: {list_names([entry.name for entry in series], most=2)}"
    conditions = ", ".join(filter(None, [first.sweep * with_sweep, describe(first.varied, without=GOAL_AXES)]))
    return f"{test}: {conditions}" if conditions else test


def _line(series: Sequence[Entry], colour: str, label: str) -> dict[str, Any]:
    fixed = {"linestyle": "--", "marker": "s", "markerfacecolor": "white"} if series[0].is_fixed else {}
    return {"color": colour, "label": label, "marker": "o", "zorder": 3} | fixed


def _errors(axes: Axes, series: Sequence[Entry], x: Sequence[float], colour: str, label: str) -> list[float]:
    summaries = [entry.run.summary for entry in series]
    errors, trials = [s.errors for s in summaries], [s.labelled for s in summaries]
    return style.error_band(axes, x, errors, trials, **_line(series, colour, label))


def _targets(axes: Axes, entries: Sequence[Entry]) -> list[float]:
    targets = sorted({entry.target for entry in entries if entry.target})
    for target in targets:
        label: dict[str, Any] = {"label": f"target {style.percent(target)}"} if len(targets) == 1 else {}
        axes.axhline(target, color="#222", linestyle=":", linewidth=1, **label)
    return targets


def _numeric_axes(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """The sweeps' axes that are numbers and no goal, each with the points that lie along it."""
    axes: dict[str, list[Entry]] = {}
    for entry in entries:
        for axis, value in entry.varied.items():
            if axis not in GOAL_AXES and type(value) in (int, float):
                axes.setdefault(axis, []).append(entry)
    return axes


def _along(entries: Sequence[Entry], axis: str, column: str | None, axes: Axes) -> None:
    """Mean exposure in `column`, or with none the error, against one axis of a sweep."""
    shown: list[float] = []
    groups = _grouped(entries, lambda entry: (entry.sweep, describe(entry.varied, without=[axis])))
    for colour, series in zip(itertools.cycle(style.COLOURS), groups):
        series.sort(key=lambda entry: entry.varied[axis])
        x, label = [entry.varied[axis] for entry in series], describe(series[0].varied, without=[axis]) or "measured"
        if column is None:
            shown += _errors(axes, series, x, colour, label)
        else:
            axes.plot(x, means := [_mean(entry, column) for entry in series], **_line(series, colour, label))
            shown += means
    if column is None:
        style.share_axis(axes, "y", shown + _targets(axes, entries))
    else:
        style.log_axis(axes, "y", shown, style.exposure_text(column))
    values = np.unique([float(entry.varied[axis]) for entry in entries])
    positive = values[values > 0]
    if values[0] >= 0 and len(positive) > 1 and positive[-1] > 8 * positive[0]:
        axes.set_xscale("symlog", linthresh=positive[0], linscale=0.5)
        axes.set_xlim(values[0] - 0.15 * positive[0], values[-1] * 1.3)
        style.round_ticks(axes.xaxis, positive[0], positive[-1], style.number, zero=True)
    ylabel = "Error" if column is None else f"Mean exposure ({style.EXPOSURE_LABELS[column]})"
    axes.set(xlabel=style.printable(axis, 40), ylabel=ylabel)
    if len(groups) <= 12:
        style.legend(axes, loc="upper center", bbox_to_anchor=(0.5, -0.17), ncols=2, fontsize=7.5)


def _decided_by(entries: Sequence[Entry], axes: Axes) -> None:
    column, ends = exposure_column([entry.run for entry in entries]), []
    for colour, entry in zip(style.COLOURS, entries, strict=False):
        exposures, waiting = tail(entry.run.sample[column])
        axes.step([*exposures, exposures[-1]], [*(1 - waiting), 1], where="pre", color=colour, label=entry.name)
        ends += [exposures[0], exposures[-1]]
    style.log_axis(axes, "x", ends, style.exposure_text(column))
    axes.set(xlabel=f"Exposure ({style.EXPOSURE_LABELS[column]})", ylabel="Trials decided", ylim=(0, 1.02))
    axes.yaxis.set_major_formatter(lambda value, _: style.percent(value))
    style.legend(axes, loc="upper left", bbox_to_anchor=(1.01, 1))
