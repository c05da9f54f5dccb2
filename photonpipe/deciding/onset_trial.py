"""The kernels of a watcher: one waits for a scene to appear, and one follows it until it has gone."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..evidence.likelihood import Ratios, add_frame, log_mixture, pool_classes
from ..evidence.onset import log_add, step_onset
from ..kernels import F64, I64, U16, U32, Held, kernel, lean_kernel
from ..stopping.rule import Rule, weigh

GO_ON, ALARM, SURE, GONE = range(4)

TALLY = np.dtype([("frames", "i8"), ("photons", "i8"), ("events", "i8")])
"""Counted since the watcher was last armed."""


class Ring(NamedTuple):
    """The latest frames: the n-th since arming is at `n % len(frames)`, and the n-th event at `n % len(pixels)`."""

    log_ratios: F64
    frames: NDArray[Any]
    """Each frame's number, with the photons and the events that came before it."""
    pixels: U32
    counts: U16
    """Empty unless a network will need the events."""


class Watch(NamedTuple):
    ratios: Ratios
    """Of each template against the background, in the latest frame alone."""
    log_priors: F64
    hazard: float
    alarm_log_odds: float
    log_leaving: float
    """The log of the prior probability that the scene leaves in any one frame."""
    gone_log_odds: float
    present: F64
    gone: F64
    """Each template's log odds of being there, and of having come and gone, against the background throughout."""
    either: F64
    log_weights: F64
    class_starts: I64
    log_scores: F64
    rule: Rule
    ring: Ring
    tally: NDArray[Any]


@lean_kernel
def _take_frame(watch: Watch, pixels: U32, counts: U16, first: int, end: int) -> None:
    for index in range(len(watch.ratios.sums)):
        watch.ratios.sums[index] = 0
    watch.tally[0]["photons"] += add_frame(watch.ratios, pixels, counts, first, end)
    watch.tally[0]["frames"] += 1


@lean_kernel
def _keep_events(watch: Watch, pixels: U32, counts: U16, first: int, end: int) -> None:
    ring, tally = watch.ring, watch.tally[0]
    for event in range(first, end):
        if watch.ratios.used[pixels[event]]:
            place = tally["events"] % len(ring.pixels)
            ring.pixels[place], ring.counts[place] = pixels[event], counts[event] if len(counts) else 1
            tally["events"] += 1


@kernel
def await_onset(
    held: Held[Watch], offsets: U32, pixels: U32, counts: U16, start: int, first_frame: int
) -> tuple[int, int]:
    """Gives the first frame not taken, and ALARM or GO_ON."""
    watch = held.value
    ring, tally = watch.ring, watch.tally[0]
    for frame in range(start, len(offsets) - 1):
        place = tally["frames"] % len(ring.frames)
        mark = ring.frames[place]
        mark["frames"], mark["photons"], mark["events"] = first_frame + frame, tally["photons"], tally["events"]
        if len(ring.pixels):
            _keep_events(watch, pixels, counts, offsets[frame], offsets[frame + 1])
        _take_frame(watch, pixels, counts, offsets[frame], offsets[frame + 1])
        step_onset(watch.present, watch.ratios.sums, watch.hazard)
        top = -math.inf
        for index in range(len(watch.present)):
            ring.log_ratios[place, index] = watch.ratios.sums[index]
            top = max(top, watch.present[index])
        if top >= watch.alarm_log_odds and log_mixture(watch.present, watch.log_priors) >= watch.alarm_log_odds:
            return frame + 1, ALARM
    return len(offsets) - 1, GO_ON


@lean_kernel
def _weigh_classes(watch: Watch) -> tuple[int, float]:
    # A scene that has left must keep its class, or the background after it would vote for the faintest.
    for index in range(len(watch.either)):
        watch.either[index] = log_add(watch.present[index], watch.gone[index])
    pool_classes(watch.either, watch.log_weights, watch.class_starts, watch.log_scores)
    return weigh(watch.rule, watch.log_scores)


@kernel
def weigh_classes(held: Held[Watch]) -> tuple[int, float]:
    """Bring `log_scores` up to date. Gives the best answer and its log odds."""
    return _weigh_classes(held.value)


@kernel
def follow_scene(
    held: Held[Watch], offsets: U32, pixels: U32, counts: U16, start: int, stop: int, threshold: float
) -> tuple[int, int]:
    """Gives the first frame not taken, and GONE, GO_ON, or SURE if the class's log odds passed a finite threshold."""
    watch = held.value
    for frame in range(start, stop):
        _take_frame(watch, pixels, counts, offsets[frame], offsets[frame + 1])
        for index in range(len(watch.present)):
            watch.gone[index] = log_add(watch.gone[index], watch.present[index] + watch.log_leaving)
            watch.present[index] += watch.ratios.sums[index]
        if (
            log_mixture(watch.gone, watch.log_priors) - log_mixture(watch.present, watch.log_priors)
            >= watch.gone_log_odds
        ):
            return frame + 1, GONE
        if threshold < math.inf and _weigh_classes(watch)[1] > threshold:
            return frame + 1, SURE
    return stop, GO_ON
