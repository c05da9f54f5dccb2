"""A run as the terminal shows it: progress while it lasts, and a summary however it ends."""

import sys
import time
from collections import deque
from dataclasses import asdict
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from ..errors import InputError
from ..log.summary import Tally, format_time
from ..pipeline.records import Account, Observer, Setup, Trial
from ..pipeline.run import require_distinct, run
from ..pixelmap.mapping import Mapping, with_defaults
from ..sources.block import NOTHING, UNKNOWN
from ..sources.source import Source
from .deciders import DeciderOptions
from .options import MappingOptions, RunOptions

_REFRESH_S = 0.25
_SHOWN_DECISIONS = 5


class Terminal(Observer):
    """It draws between trials, since a drawing thread would take the interpreter from a decision."""

    def __init__(self) -> None:
        self._tally = Tally()
        columns = TextColumn("deciding"), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
        console = Console(stderr=True)
        self._progress = Progress(
            *columns, console=console, auto_refresh=False, transient=True, redirect_stdout=sys.stdout.isatty()
        )
        self._first: list[Trial] = []
        self._drawn_s = 0.0

    def start(self, setup: Setup) -> None:
        self._labels = setup.decider.labels
        self._task = self._progress.add_task("", total=setup.trials)
        if self._progress.console.is_terminal:
            self._progress.start()

    def trial(self, trial: Trial) -> None:
        self._tally.trial(trial)
        if trial.trial < _SHOWN_DECISIONS:
            self._first.append(trial)
        if (now_s := time.monotonic()) - self._drawn_s > _REFRESH_S:
            self._drawn_s = now_s
            self._print_first()
            self._progress.update(self._task, completed=trial.trial + 1, refresh=self._progress.live.is_started)

    def _print_first(self) -> None:
        for trial in self._first:
            truth = "" if trial.truth == UNKNOWN else f" (truly {self._name(trial.truth)})"
            took = format_time(trial.exposure_s) if trial.exposure_s > 0 else f"{trial.frames:,} frames"
            sureness = "cut short" if trial.truncated else f"{trial.confidence:.1%} sure"
            line = f"trial {trial.trial}: {self._name(trial.label)}{truth} after {trial.photons:,} photons in {took}"
            extras = [
                (trial.location, f"at location {trial.location}"),
                (trial.onset_frame, f"from frame {trial.onset_frame} ({trial.onset_earliest} to {trial.onset_latest})"),
                (trial.dose, f"dose {trial.dose:,} pixel-frames"),
            ]
            print(line, sureness, *(text for value, text in extras if value >= 0), sep=", ", flush=True)
        self._first.clear()

    def _name(self, label: int) -> str:
        name = "nothing there" if label == NOTHING else self._labels[label]
        return name if name.isprintable() else ascii(name)

    def close(self, account: Account, *, hurry: bool) -> None:
        if self._progress.live.is_started:
            self._progress.stop()
        self._print_first()
        if account.sent:
            lines = self._tally.summary().lines() | {
                "frames lost": f"{account.lost:,}",
                "frames sent": f"{account.sent:,} = {account.used:,} used + {account.discarded:,} discarded "
                f"+ {account.lost:,} lost",
            }
            print("", *(f"{name:<16} {text}" for name, text in lines.items()), sep="\n")


def run_in_terminal(
    source: Source, name: str | Path, test: DeciderOptions, geometry: MappingOptions, options: RunOptions
) -> None:
    """Run to the end. `name` is what the source was opened by."""
    inputs = {"source": name, "model": test.model, "calibration": geometry.calibration}
    for role, path in inputs.items():
        require_distinct(**{role: path}, out=options.out, record=options.record)
    if options.view and options.view_feed:
        raise InputError("--view serves a page itself, and --view-feed feeds `photonpipe view`. Give one of the two.")
    mapping = with_defaults(Mapping(**asdict(geometry)), source.mapping)
    settings = asdict(options)
    settings["view"] = settings.pop("view_feed") or options.view
    decider = test.build(source.sensor, mapping)
    deque(run(source, decider, observers=[Terminal()], **asdict(geometry), **settings), maxlen=0)
    for role, path in ("log", options.out), ("recording", options.record):
        if path is not None:
            print(f"{role:<16} {path}")
