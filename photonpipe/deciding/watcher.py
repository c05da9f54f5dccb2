"""Watching an untriggered stream: notice that a scene has appeared, classify it, and re-arm once it has gone."""

import dataclasses
import math
from collections import deque
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from ..errors import InputError
from ..evidence.likelihood import by_pixel, make_ratios
from ..evidence.onset import alarm_setting, credible_onset, onset_posterior
from ..evidence.templates import Templates, as_rates, make_templates
from ..kernels import F64, U16, U32, bind, hold
from ..pixelmap.mapping import Mapping, PixelMap
from ..sources.block import NO_COUNTS, Block, Sensor, Shape
from ..sources.events import slice_block
from ..stopping.goal import check_range
from ..stopping.rule import make_rule, posterior
from .decider import Decider
from .decision import Decision
from .exact import NO_EVENTS, ExactDecider
from .gated import GatedDecider
from .onset_trial import ALARM, GONE, SURE, TALLY, Ring, Watch, await_onset, follow_scene, weigh_classes
from .templates import TemplateClassifier

_BRIGHTENINGS = (1.5, 2.1, 3, 4.2, 6, 8.5, 12, 17, 25, 40, 100, 1000)
"""A network has no templates, so its watcher looks for even light that raises the total by one of these factors."""
_FAINTEST_NATS = 1e-6
_RING_NATS = 64
_RING_FRAMES, _RING_FLOATS, _RING_EVENTS = 1024, 1 << 22, 1 << 20
_STAY_NATS = 100
"""A priori, a scene stays for long enough to give this much evidence of itself."""
_RE_ARM_MARGIN = 1.3
"""Re-arming too soon repeats a report. The margin on its log odds covers scenes that are dimmer than their template."""
_LOOK_AHEAD_FRAMES = 512


_Events = tuple[U32, U32, U16]


class _Phase(Enum):
    ARMED, CLASSIFYING, WAITING = range(3)


class _Onset(NamedTuple):
    frame: int
    earliest: int
    latest: int
    frames_before: int
    photons_before: int
    alarm: int
    """Like `frames_before`, a count of frames since arming."""


class Watcher(ExactDecider):
    """Makes a classifier free-running. Every alarm gives one decision, whose frames count from the estimated onset.

    `background` is the empty scene's counts a frame, dark ones too: one number, or a picture of the classifier's shape.
    On it, alarms come no more often than `false_alarms_per_frame`. A scene that goes before its class is sure gives
    a decision marked `truncated`. It re-arms by itself once the scene has gone, so it needs no `reset`.
    """

    free_running = True
    _next_frame: int

    def __init__(self, classifier: Decider, *, background: ArrayLike, false_alarms_per_frame: float = 1e-7) -> None:
        self.classifier, self.labels, self.input_shape = classifier, classifier.labels, classifier.input_shape
        check_range("rate of false alarms a frame", false_alarms_per_frame, 1e-15, 0.1)
        self._false_alarms = float(false_alarms_per_frame)
        self._background = _checked_background(background, self.input_shape)
        self._exact = classifier if isinstance(classifier, TemplateClassifier) else None
        if self._exact is not None and (self._exact.active or self._exact.goal.exposure_frames):
            raise InputError("a watcher of templates takes an error rate or a cost of time, and is not active.")
        if classifier.free_running or (isinstance(classifier, GatedDecider) and self._exact is None):
            raise InputError("a watcher goes round a classifier of templates or a network, and no other test.")
        if self._exact is None:
            lifts = self._background.rates.mean() * (np.array(_BRIGHTENINGS) - 1)[:, None, None, None]
            self._scenes = _as_counted(self._background.rates + lifts)
        else:
            self._scenes = self._exact.templates
        self._rule = make_rule(1) if self._exact is None else self._exact.rule
        self._nats = _visibility(self._scenes, self._background)
        self._attach_own(self.input_shape, None if self._exact is None else self._exact.binary)

    def attach(self, sensor: Sensor, mapping: Mapping | None = None) -> None:
        self.classifier.attach(sensor, mapping)
        self.guard = self.classifier.guard
        super().attach(sensor, mapping)

    def push(self, frames: ArrayLike) -> Decision | None:
        """Like `watch`, but it gives one decision a call, the oldest that it has not given yet."""
        self._unreported += self.watch(frames)
        return self._unreported.popleft() if self._unreported else None

    def watch(self, frames: ArrayLike) -> list[Decision]:
        """Take every one of these frames, and give the decisions in them."""
        decisions = []
        for block in self._scanner.blocks(self._checked(frames)):
            if self.guard is not None:
                self.guard.inspect(block)
            start = 0
            while start < block.frames:
                start, decision = self.advance(block, start)
                decisions += [] if decision is None else [decision]
        return decisions

    def advance(self, block: Block, start: int) -> tuple[int, Decision | None]:
        if block.gate is not None and not block.gate.all():
            raise InputError(f"{self.sensor.name}: some pixels were switched off, and a watcher needs them all lit.")
        events = block.offsets, block.pixels, NO_COUNTS if block.counts is None else block.counts
        # Frames that are pushed carry no numbers of their own.
        first_frame, decision = max(block.first_frame, self._next_frame - start), None
        while decision is None and start < block.frames:
            if self._phase is _Phase.ARMED:
                start, outcome = self._await(self._held, *events, start, first_frame)
                decision = self._raise_alarm() if outcome == ALARM else None
            elif self._phase is _Phase.WAITING:
                start, outcome = self._follow(self._held, *events, start, block.frames, math.inf)
            elif self._exact is None:
                start, outcome, decision = self._follow_network(block, events, start)
            else:
                start, outcome, decision = self._follow_templates(self._exact, events, start)
            if outcome == GONE:
                self._arm()
        self._next_frame = first_frame + start
        return start, decision

    def conclude(self) -> Decision | None:
        decision = self._guess() if self._phase is _Phase.CLASSIFYING else None
        self._arm()
        return decision

    def evidence(self) -> tuple[F64, float]:
        watch, (scores, threshold) = self._watch, self.classifier.evidence()
        if self._exact is not None:
            self._weigh(self._held)
            scores = np.nan_to_num(watch.log_scores + self._rule.log_priors, neginf=-1e3)
        scores = scores[: len(self.labels)] - np.logaddexp.reduce(scores[: len(self.labels)])
        log_odds = max(np.logaddexp.reduce(watch.present + watch.log_priors), -1e3)
        log_odds -= np.logaddexp.reduce(watch.gone + watch.log_priors, initial=0)
        return np.append(scores + log_odds, 0) - np.logaddexp(log_odds, 0), threshold

    def describe(self) -> dict[str, Any]:
        inner = self.classifier.describe()
        return {
            **inner,
            "kind": "watcher",
            "classifier": inner["kind"],
            # A network's bound was measured on exposures that began with the scene.
            "certified": inner["certified"] and self._exact is not None,
            "false_alarms_per_frame": self._false_alarms,
            "background_photons_per_frame": float(self._background.rates.sum()),
        }

    def _prepare(self, sensor: Sensor, pixel_map: PixelMap) -> None:
        scenes, count, visible = self._scenes, len(self._nats), self._nats >= _FAINTEST_NATS
        rates, background = (by_pixel(part, pixel_map) for part in (scenes, self._background))
        frames = max(_RING_FRAMES, int(min(_RING_NATS / self._nats[visible].min(), _RING_FLOATS / count)))
        events = max(_RING_EVENTS, 4 * sensor.pixels) if self._exact is None else 0
        hazard, alarm_log_odds = alarm_setting(self._false_alarms)
        log_leaving = math.log(min(np.median(self._nats[visible]), 1) / _STAY_NATS)
        log_weights = np.where(visible, scenes.log_weights, -np.inf)
        self._watch = Watch(
            ratios=make_ratios(rates, background, pixel_map, binary=sensor.binary),
            log_priors=log_weights + self._rule.log_priors[scenes.classes],
            hazard=hazard,
            alarm_log_odds=alarm_log_odds,
            log_leaving=log_leaving,
            gone_log_odds=log_leaving - _RE_ARM_MARGIN * math.log(self._false_alarms),
            present=np.zeros(count),
            gone=np.zeros(count),
            either=np.zeros(count),
            log_weights=log_weights,
            class_starts=scenes.class_starts,
            log_scores=np.zeros(len(scenes.labels)),
            rule=self._rule,
            ring=Ring(
                np.zeros((frames, count)), np.zeros(frames, TALLY), np.zeros(events, "u4"), np.zeros(events, "u2")
            ),
            tally=np.zeros(1, TALLY),
        )
        self._held = held = hold(self._watch)
        self._await = bind(await_onset, held, *NO_EVENTS, 0, 0)
        self._follow = bind(follow_scene, held, *NO_EVENTS, 0, 0, 0.0)
        self._weigh = bind(weigh_classes, held)
        self._posterior = bind(onset_posterior, self._watch.ring.log_ratios, log_weights, 0)
        self._next_frame, self._unreported = 0, deque[Decision]()
        self._arm()

    def _restart(self) -> None:
        """The stream goes on, and the next scene may have begun already."""

    def _arm(self) -> None:
        self._phase = _Phase.ARMED
        self._watch.present[:] = self._watch.gone[:] = -math.inf
        self._watch.tally[0] = 0
        self.classifier.reset()

    def _raise_alarm(self) -> Decision | None:
        ring, (frames, _, events) = self._watch.ring, self._watch.tally[0].item()
        chances = self._posterior(ring.log_ratios, self._watch.log_priors, frames)
        before, earliest, latest = (frames - len(chances) + index for index in credible_onset(chances))
        numbers = ring.frames.take([before, earliest, latest], mode="wrap")["frames"].tolist()
        marks = ring.frames.take(np.arange(before, frames), mode="wrap")
        self._onset = _Onset(numbers[0], numbers[1], numbers[2], before, int(marks[0]["photons"]), frames)
        self._phase = _Phase.CLASSIFYING
        if self._exact is not None:
            return self._report(self._by_templates()) if self._weigh(self._held)[1] > self._exact.threshold else None
        offsets = np.append(marks["events"][marks["events"] >= events - len(ring.pixels)], events)
        places = np.arange(offsets[0], events) % len(ring.pixels)
        pixels, counts = ring.pixels[places], ring.counts[places]
        _, decision = self.classifier.advance(Block(0, 0, (offsets - offsets[0]).astype(np.uint32), pixels, counts), 0)
        return decision and self._report(decision)

    def _follow_templates(
        self, exact: TemplateClassifier, events: _Events, start: int
    ) -> tuple[int, int, Decision | None]:
        limit = start + self._onset.alarm + exact.goal.max_frames - int(self._watch.tally[0]["frames"])
        end, outcome = self._follow(self._held, *events, start, min(len(events[0]) - 1, limit), exact.threshold)
        if outcome == GONE:
            return end, outcome, self._guess()
        if outcome == SURE or end == limit:
            return end, outcome, self._report(replace(self._by_templates(), forced=outcome != SURE))
        return end, outcome, None

    def _follow_network(self, block: Block, events: _Events, start: int) -> tuple[int, int, Decision | None]:
        """The network must not run past the scene's end, nor the watch past the network's decision."""
        watch, stop = self._watch, min(block.frames, start + _LOOK_AHEAD_FRAMES)
        saved = watch.present.copy(), watch.gone.copy(), watch.tally.copy()
        end, outcome = self._follow(self._held, *events, start, stop, math.inf)
        taken, decision = self.classifier.advance(slice_block(block, start, end), 0)
        if start + taken < end:
            watch.present[:], watch.gone[:], watch.tally[:] = saved
            end, outcome = self._follow(self._held, *events, start, start + taken, math.inf)
        if decision is not None:
            return end, outcome, self._report(decision)
        return end, outcome, self._guess() if outcome == GONE else None

    def _by_templates(self) -> Decision:
        label, _ = self._weigh(self._held)
        return Decision(label, 0, 0, posterior(self._rule, self._watch.log_scores, label), False)

    def _guess(self) -> Decision:
        guess = self.classifier.conclude() if self._exact is None else self._by_templates()
        return self._report(replace(guess or Decision(None, 0, 0, 0.0, False), truncated=True))

    def _report(self, decision: Decision) -> Decision:
        self._phase, onset, (frames, photons, _) = _Phase.WAITING, self._onset, self._watch.tally[0].item()
        return replace(
            decision,
            frames=frames - onset.frames_before,
            photons=photons - onset.photons_before,
            onset_frame=onset.frame,
            onset_earliest=onset.earliest,
            onset_latest=onset.latest,
        )


def _checked_background(background: ArrayLike, shape: Shape) -> Templates:
    rates = as_rates(background, "the background's rates")
    if rates.shape not in ((), shape, shape[:2]):
        raise InputError(f"the background is one number or a picture of the shape {shape[:2]}, not {rates.shape}.")
    if rates.min() < 1e-30:
        raise InputError("the background must be above zero in every pixel, or one dark count would raise an alarm.")
    return _as_counted(np.broadcast_to(np.atleast_3d(rates), (1, *shape)))


def _as_counted(rates: F64) -> Templates:
    """One class, whose rates are all that the sensor counts."""
    return dataclasses.replace(make_templates(rates, ["scene"] * len(rates)), has_dark_counts=True)


def _visibility(scenes: Templates, background: Templates) -> F64:
    """The nats a frame by which each template shows against the background: their Kullback-Leibler divergence."""
    rates, empty = scenes.by_input, background.by_input
    nats = np.asarray((rates * np.log(rates / empty) - rates + empty).sum(axis=0))
    for index, label in enumerate(scenes.labels):
        if nats[scenes.classes == index].max() < _FAINTEST_NATS:
            raise InputError(f"{label}: it cannot be told from the background. Leave it out, or check both rates.")
    return nats
