"""A run: one source, one decider, and whatever logs, records or shows it."""

import os
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack
from pathlib import Path

from ..deciding.classifier import Classifier
from ..deciding.decider import Decider
from ..deciding.decision import Decision
from ..errors import InputError
from ..pixelmap.calibration import Calibration
from ..pixelmap.mapping import Mapping, Region, with_defaults
from ..sources.block import Block, no_frames
from ..sources.events import check_block
from ..sources.source import Source
from .loop import Loop
from .records import Observer, Setup

PathLike = str | os.PathLike[str]


def run(
    source: Source,
    model: PathLike | Decider,
    *,
    trials: int | None = None,
    error: float | None = None,
    out: PathLike | None = None,
    record: PathLike | None = None,
    overwrite: bool = False,
    hold_frames: int = 0,
    calibration: Calibration | PathLike | None = None,
    roi: Region | str | None = None,
    bin: int = 1,
    rotate: int = 0,
    flip: bool = False,
    on_decision: Callable[[Decision], object] | None = None,
    view: bool | str = False,
    observers: Sequence[Observer] = (),
) -> Generator[Decision, None, None]:
    """Give one decision a trial, as it is made. Nothing is exposed until the first is asked for.

    `model` is a model's name or path, or a classifier, watcher or search. Without `trials`, the run takes one pass over
    what the source shows. `out` is the log and `record` the raw frames; both are whole however the run ends.
    `hold_frames` keeps exposing for that long after each decision. `on_decision` is called from inside the loop, just
    after the stop has been sent. `view` serves the live page, or as an endpoint feeds `photonpipe view`.
    """
    if not isinstance(source, Source):
        raise InputError(f"{source}: this is not an open source. Write `with photonpipe.open(...) as source`.")
    if (trials is not None and trials < 1) or hold_frames < 0:
        raise InputError(f"trials must be 1 or more and hold_frames 0 or more, not {trials} and {hold_frames}.")
    if isinstance(model, Decider) and error is not None:
        raise InputError(f"{model!r} has its own error rate. Set it there, not in the run.")
    require_distinct(out=out, record=record)
    followers = [*_stores(out, record, overwrite), *observers]

    sensor = source.sensor
    decider = model if isinstance(model, Decider) else Classifier(model, error=error)
    decider.attach(sensor, with_defaults(Mapping(roi, bin, rotate, flip, calibration), source.mapping))
    check_block(Block(0, 0, *no_frames()), sensor)  # Loads its kernel before any frame waits for it.
    advance = decider.advance
    if view:
        from ..view.feed import ViewFeed

        feed = ViewFeed() if view is True else ViewFeed(view, page=False)
        followers.append(feed)
        advance = feed.advance

    if trials is None and sensor.triggered:
        trials = sensor.trials
    settings = {"trials": trials, "hold_frames": hold_frames, "record": None if record is None else os.fspath(record)}
    setup = Setup(sensor=sensor, pixel_map=decider.pixel_map, decider=decider, trials=trials, settings=settings)
    return _observed(Loop(source, decider, advance, followers, trials, hold_frames, on_decision), setup)


def require_distinct(**paths: PathLike | None) -> None:
    """Even with leave to overwrite, one file cannot be two things in a run."""
    roles: dict[Path, str] = {}
    for role, path in paths.items():
        if path is not None and (other := roles.setdefault(Path(path).resolve(), role)) != role:
            raise InputError(f"{path}: this file is both `{other}` and `{role}`. Give each a name of its own.")


def _stores(out: PathLike | None, record: PathLike | None, overwrite: bool) -> list[Observer]:
    if out is None and record is None:
        return []
    from ..log.recorder import Recorder
    from ..log.writer import LogWriter

    recorder = None if record is None else Recorder(record, overwrite=overwrite)
    log = None if out is None else LogWriter(out, overwrite=overwrite, recorder=recorder)
    return [store for store in (log, recorder) if store is not None]


def _observed(loop: Loop, setup: Setup) -> Generator[Decision, None, None]:
    def closer(observer: Observer) -> Callable[..., None]:
        return lambda kind, *_: observer.close(loop.ledger.account(), hurry=kind is KeyboardInterrupt)

    with ExitStack() as started:
        for observer in loop.observers:
            observer.start(setup)
            started.push(closer(observer))
        yield from loop.decisions()
