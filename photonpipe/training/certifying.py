"""From a graph to a model: fit a family of thresholds on some examples, and certify it on others."""

import itertools
from collections.abc import Iterable
from typing import Protocol, TypeVar

import msgspec
import numpy as np
import onnx

from ..errors import ModelError
from ..kernels import F64, I64
from ..model.file import Model
from ..model.metadata import METADATA_KEY, Confirmation, Metadata, Thresholds
from .data import HeldOut
from .examples import FLAT, Examples
from .guarantee import error_bound, least_plausible
from .thresholds import Frontier, Traces, fit_frontier
from .trials import Tracer, Trial, draw_trials, mistakes

FIRST_LOOK_PHOTONS = 8
MOST_BLANK_TRIALS = 2000
ROUND_ERRORS = (0.01, 0.02, 0.03, 0.05, 0.07, 0.1, 0.12, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99)

Item = TypeVar("Item")


class Track(Protocol):
    """Passes the items on, and may show how far along they are."""

    def __call__(self, sequence: Iterable[Item], /, *, total: float, description: str) -> Iterable[Item]: ...


def untracked(sequence: Iterable[Item], /, *, total: float, description: str) -> Iterable[Item]:
    return sequence


def scheduled_looks(limit_photons: int) -> F64:
    """For a network with no cheap stage: 50 looks over three decades of light."""
    return _looks(max(FIRST_LOOK_PHOTONS, limit_photons / 1000), limit_photons, 50)


def _looks(first: float, limit: int, count: int) -> F64:
    return np.unique(np.geomspace(first, limit, count).round())


def certify(
    proto: onnx.ModelProto,
    held_out: HeldOut,
    *,
    scheduled: bool,
    error: float | None,
    notes: dict[str, str],
    track: Track = untracked,
) -> Metadata:
    """Put metadata into `proto`, and give it. `error` becomes the default error rate, if it can be certified."""
    examples, limit = held_out.examples, held_out.limit_photons
    rng = np.random.default_rng([held_out.seed, len(held_out.fitting)])

    def trials(chosen: I64, description: str, shown: Examples = examples) -> Iterable[Trial]:
        return track(draw_trials(shown, chosen, limit, rng), total=len(chosen), description=description)

    confirms = any(output.name == "confirm" for output in proto.graph.output)
    looks = scheduled_looks(limit) if scheduled else _looks(FIRST_LOOK_PHOTONS, limit, 64)
    tracer = Tracer(proto, "confirm" if confirms else "fast", examples, looks)
    repeats = np.clip((4000 if scheduled else 15_000) // len(held_out.fitting), 1, 4)
    scenes = np.repeat(held_out.fitting, repeats)
    traces = tracer.trace(trials(np.append(scenes, [FLAT] * (1 + len(scenes) // 4)), "Fitting thresholds"))
    frontier = fit_frontier(traces, len(scenes))
    count = len(held_out.certifying)
    error = error or _round_error(1.15 * error_bound(frontier.errors.min() * count, count))
    traces = traces[: len(scenes)]
    draft = _draft(frontier, traces, held_out, error, scheduled=scheduled, confirms=confirms, notes=notes)

    def errors(drawn: Iterable[Trial]) -> F64:
        if scheduled:  # Every member sees the same looks, so one trace serves them all.
            traced = tracer.trace(drawn)
            return np.array([traced.outcome(frontier.knots, np.array(member.log_odds))[0] for member in draft.family])
        return np.asarray(mistakes(Model("draft", "", examples.shape, proto, draft), drawn).mean(axis=0))

    def bounds(chosen: I64, description: str) -> list[float]:
        return [error_bound(round(rate * len(chosen)), len(chosen)) for rate in errors(trials(chosen, description))]

    # A member must pass every test, so together they keep their confidence.
    blank = np.full(min(2 * count, MOST_BLANK_TRIALS), FLAT)
    tests = [bounds(held_out.certifying, "Certifying"), bounds(blank, "Certifying a blank field")]
    if not scheduled and (darker := examples.darker()):
        rates = errors(trials(held_out.certifying, "Trying more dark counts", darker))
        tests.append([least_plausible(round(rate * count), count) for rate in rates])
    family = tuple(
        msgspec.structs.replace(member, error_bound=max(found))
        for member, *found in zip(draft.family, *tests, strict=True)
    )
    least = family[0].error_bound
    if least > ROUND_ERRORS[-1]:
        raise ModelError("the network gets every held-out example wrong. Check the labels, and train it for longer.")
    metadata = msgspec.structs.replace(
        draft, family=family, default_error=error if least <= error else _round_error(least)
    )
    onnx.helper.set_model_props(proto, {METADATA_KEY: msgspec.json.encode(metadata).decode()})
    return metadata


def _round_error(least: float) -> float:
    return next((error for error in ROUND_ERRORS if error >= least), ROUND_ERRORS[-1])


def _draft(
    frontier: Frontier,
    traces: Traces,
    held_out: HeldOut,
    error: float,
    *,
    scheduled: bool,
    confirms: bool,
    notes: dict[str, str],
) -> Metadata:
    """All but the bounds. Members lie closest around the default error rate, where a step too many wastes light."""
    positions = np.unique(np.append(frontier.spread(20), frontier.between(0.6 * error, error, 12)).round(2))
    family = []
    for thresholds, _ in itertools.groupby(tuple(frontier.at(position).round(3).tolist()) for position in positions):
        rate, mean_exposure = traces.outcome(frontier.knots, np.array(thresholds))
        family.append(Thresholds(log_odds=thresholds, error=rate, mean_exposure=mean_exposure, error_bound=1.0))
    typical = min(family, key=lambda member: abs(member.error - 0.85 * error)).mean_exposure
    return Metadata(
        labels=held_out.examples.class_names,
        has_nothing=True,
        clock="photons",
        looks=tuple(traces.exposures.tolist()) if scheduled else None,
        confirmation=Confirmation(margin=1.0, min_wait=typical / 20, growth=1.4, max_wait=0.7 * typical)
        if confirms
        else None,
        knots=tuple(frontier.knots.tolist()),
        family=tuple(family),
        default_error=error,
        frame_limit=max(100_000, 15 * held_out.limit_photons),
        roughness=held_out.examples.roughness(),
        fixed=tuple(zip(traces.exposures[::-3][::-1].tolist(), traces.wrong.mean(0)[::-3][::-1].tolist(), strict=True)),
        held_out_trials=len(held_out.fitting),
        notes=notes,
    )
