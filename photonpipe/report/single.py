"""The plots of one run."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from numpy.typing import NDArray

from ..log.curve import judge
from ..log.summary import LATENCIES, format_time
from ..sources.block import UNKNOWN
from . import style
from .digest import Digest
from .entries import class_name, exposure_column
from .style import Plot

STAGES = dict(zip(LATENCIES, ("due to sent", "sent to received", "received to decided", "total"), strict=True))
MATRIX_CLASSES = 20


def run_plots(run: Digest) -> list[Plot]:
    """Those that the run has the data for."""
    ended, labelled = len(run.sample["frames"]) > 0, run.summary.labelled > 0
    spread = len(np.flatnonzero(run.curve["labelled"])) > 1
    offered = [
        (ended, "stopping-times", "Stopping times", _stopping_times, "The exposure at which each trial was decided."),
        (
            labelled and spread, "error-by-stopping-time", "Error by stopping time", _error_by_stopping_time,
            "The error among the trials that stopped at each exposure. Hard scenes stop late, so it tends to rise.",
        ),
        (
            labelled, "confusion", "Confusion matrix", _confusion,
            f"Trials by truth and answer, shaded by their share of the row. Past {MATRIX_CLASSES} classes, those with "
            "the fewest errors are pooled.",
        ),
        (
            judge(run.sample)[0].any(), "confidence", "Stated against real confidence", _confidence,
            "Trials in equal groups by their stated confidence. Below the diagonal, the test is too sure of itself.",
        ),
        (
            ended and not labelled, "stated-confidence", "Stated confidence", _stated_confidence,
            "What the test says of its own answers. Without labels, nothing checks it.",
        ),
        (
            bool(stage_times(run)), "latency", "Latency by stage", _latency,
            "The share of decisions that took longer than each time.",
        ),
    ]  # fmt: skip
    return [Plot(name, title, caption, partial(draw, run)) for shown, name, title, draw, caption in offered if shown]


def stage_times(run: Digest) -> dict[str, NDArray[np.float64]]:
    """The sampled latencies of each stage that the run had, by column."""
    times = {column: run.sample[column] for column in STAGES}
    return {column: times_s[np.isfinite(times_s)] for column, times_s in times.items() if (times_s > 0).any()}


def tail(values: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.float64]]:
    """A few hundred of the values, and the share that is at least as large as each."""
    ranks = np.concatenate([np.geomspace(1, len(values), 100), np.linspace(1, len(values), 100)])
    ranks = np.unique(ranks.round().astype(int))[::-1]
    return np.sort(values)[len(values) - ranks], ranks / len(values)


def _exposure_axis(axes: Axes, column: str, values: Any) -> None:
    style.log_axis(axes, "x", values, style.exposure_text(column))
    axes.set_xlabel(f"Exposure at the stop ({style.EXPOSURE_LABELS[column]})")


def _stopping_times(run: Digest, axes: Axes) -> None:
    column = exposure_column([run])
    frames, exposures = np.maximum(run.sample["frames"], 1), run.sample[column]
    # Edges lie between whole frames, or the short exposures' bars would be combed.
    edges = np.unique(np.geomspace(frames.min(), frames.max() + 1.0, int(np.clip(len(frames) ** 0.5, 8, 48))).round())
    edges = (edges - 0.5) * (float(np.median(exposures / frames)) or 1)
    edges[0], edges[-1] = min(edges[0], exposures.min()) or edges[0], max(edges[-1], exposures.max())
    axes.stairs(np.histogram(exposures, edges)[0] / len(exposures), edges, fill=True, color=style.BLUE, alpha=0.55)
    for kind, dashes in ("median", ":"), ("mean", "--"):
        value = getattr(run.summary, f"{kind}_{column}")
        axes.axvline(
            value, color="#222", linestyle=dashes, lw=1.1, label=f"{kind} {style.exposure_text(column)(value)}"
        )
    _exposure_axis(axes, column, edges)
    axes.set_ylabel("Share of trials")
    axes.yaxis.set_major_formatter(lambda value, _: style.percent(value))
    style.legend(axes, loc="upper right")


def _group_count(errors: int) -> int:
    """Few enough groups of equal size that each one's interval says something."""
    return int(np.clip(errors // 25, 3, 10))


def _error_by_stopping_time(run: Digest, axes: Axes) -> None:
    curve, column = run.curve, exposure_column([run])
    ranks = (curve["labelled"].cumsum() - curve["labelled"] / 2) / (curve["labelled"].sum() + 1)
    pool = (_group_count(run.summary.errors) * ranks).astype(int)
    labelled, errors, trials = (np.bincount(pool, curve[name]) for name in ("labelled", "errors", "trials"))
    seen = labelled > 0
    exposures = np.bincount(pool, curve[f"mean_{column}"] * curve["trials"])[seen] / trials[seen]
    style.share_axis(axes, "y", style.error_band(axes, exposures, errors[seen], labelled[seen]))
    _exposure_axis(axes, column, exposures)
    axes.set_ylabel("Error")


def confusion(run: Digest) -> tuple[list[str], NDArray[np.int64]]:
    """The names of the classes, and the trials by truth and answer."""
    labelled = run.outcomes["truth"] != UNKNOWN
    pairs, trials = (
        np.stack([run.outcomes["truth"], run.outcomes["label"]])[:, labelled],
        run.outcomes["trials"][labelled],
    )
    classes = np.unique(pairs)
    index = np.searchsorted(classes, pairs)
    names = [class_name(run, value) for value in classes.tolist()]
    if len(classes) > MATRIX_CLASSES:
        errors = np.bincount(index.ravel(), np.tile(trials * (pairs[0] != pairs[1]), 2))
        kept = np.sort(np.argsort(-errors, kind="stable")[: MATRIX_CLASSES - 1])
        place = np.full(len(classes), len(kept))
        place[kept] = np.arange(len(kept))
        index, names = place[index], [*(names[k] for k in kept), "(others)"]
    counts = np.zeros((len(names), len(names)), np.int64)
    np.add.at(counts, tuple(index), trials)
    return names, counts


def _confusion(run: Digest, axes: Axes) -> None:
    names, counts = confusion(run)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    places, names = np.arange(len(names)), [style.printable(name, 16) for name in names]
    axes.pcolormesh(places, places, shares, cmap="Blues", norm=PowerNorm(0.45, 0, 1.15), edgecolors="white", lw=0.5)
    size = min(9.0, 400 / len(names) / max(4, len(str(counts.max()))))
    if size >= 4.5:
        for truth, answer in np.argwhere(counts):
            colour = "white" if shares[truth, answer] > 0.4 else "#222"
            axes.text(answer, truth, str(counts[truth, answer]), ha="center", va="center", size=size, color=colour)
    slanted: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(places, names, size=8, **(slanted if max(map(len, names)) * len(names) > 45 else {}))
    axes.set_yticks(places, names, size=8)
    axes.set(xlabel="Answer", ylabel="Truth", ylim=(len(names) - 0.5, -0.5))
    axes.tick_params(length=0)
    axes.grid(False)
    axes.spines[:].set_visible(False)


def reliability(run: Digest) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """For each group of trials: the mean stated chance of an error, the errors, and the trials."""
    labelled, wrong = judge(run.sample)
    doubt = _doubt(run.sample["confidence"][labelled])
    groups = _group_count(int(wrong.sum()))
    group = np.searchsorted(np.quantile(doubt, np.arange(1, groups) / groups), doubt)
    trials = np.bincount(group)
    seen = trials > 0
    return np.bincount(group, doubt)[seen] / trials[seen], np.bincount(group, wrong[labelled])[seen], trials[seen]


def _doubt(confidence: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.clip(np.nan_to_num(1 - confidence, nan=1), 1e-6, 1)


def _as_confidence(doubt: float) -> str:
    return style.percent(1 - doubt)


def _confidence(run: Digest, axes: Axes) -> None:
    stated, errors, trials = reliability(run)
    shares = style.error_band(axes, stated, errors, trials, label="measured")
    diagonal = np.geomspace(stated.min() / 2, 1, 50)
    axes.plot(diagonal, diagonal, color=style.GREY, linestyle="--", linewidth=1, label="as stated")
    style.share_axis(axes, "x", stated, _as_confidence)
    style.share_axis(axes, "y", [*shares, *stated], _as_confidence)
    axes.set(xlabel="Stated confidence", ylabel="Share of answers that were right")
    axes.invert_xaxis()
    axes.invert_yaxis()
    style.legend(axes, loc="lower right")


def _stated_confidence(run: Digest, axes: Axes) -> None:
    doubt, share = tail(_doubt(run.sample["confidence"]))
    axes.plot(doubt, share, color=style.BLUE)
    style.share_axis(axes, "x", doubt, _as_confidence)
    axes.invert_xaxis()
    axes.set(xlabel="Stated confidence", ylabel="Share of trials that were no surer", ylim=(0, 1.02))
    axes.yaxis.set_major_formatter(lambda value, _: style.percent(value))


def _latency(run: Digest, axes: Axes) -> None:
    tails = {STAGES[column]: tail(times_s) for column, times_s in stage_times(run).items()}
    colours = dict(zip(STAGES.values(), (*style.COLOURS[:3], "#a5adb8"), strict=True))
    for stage, (times_s, share) in tails.items():
        line: dict[str, Any] = {"linewidth": 3.5, "zorder": 1.8} if stage == "total" else {"linewidth": 1.3}
        axes.plot(times_s, share, color=colours[stage], label=stage, **line)
    times_s, shares = map(np.concatenate, zip(*tails.values(), strict=True))
    style.log_axis(axes, "x", times_s, format_time)
    style.share_axis(axes, "y", shares)
    axes.set(xlabel="Latency", ylabel="Share of decisions that were slower")
    style.legend(axes, loc="lower left")
