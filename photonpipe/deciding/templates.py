"""Wald's sequential test between templates, by their exact likelihoods."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..evidence.likelihood import Ratios, add_frame, by_pixel, make_ratios, pool_classes, update_drifts
from ..evidence.templates import INDISTINCT_NATS, TemplatesLike, as_seen, make_templates, nearest_divergences
from ..kernels import F64, I64, U16, U32, Bools, Held, bind, hold, kernel, lean_kernel
from ..pixelmap.mapping import PixelMap
from ..sources.block import Sensor
from ..stopping.goal import DEFAULT_MAX_FRAMES, make_goal
from ..stopping.lighting import telling_inputs
from ..stopping.rule import Rule, make_rule, posterior, weigh
from .exact import NO_EVENTS, guard_for
from .gated import GatedDecider

_ROUNDING_NATS = 1e-6


class _Test(NamedTuple):
    ratios: Ratios
    log_weights: F64
    class_starts: I64
    log_scores: F64
    rule: Rule
    threshold: float
    least_lead: float
    """No answer can pass the threshold until its class leads every other by this much."""


@lean_kernel
def _greatest_lead(test: _Test) -> float:
    """A bound with no exponential: a class's score lies between its best template's with and without its share."""
    top = leader_low = rival_low = -math.inf
    for label in range(len(test.log_scores)):
        high = low = -math.inf
        for index in range(np.uint64(test.class_starts[label]), np.uint64(test.class_starts[label + 1])):
            score = test.ratios.sums[index] + test.rule.log_priors[label]
            high, low = max(high, score), max(low, score + test.log_weights[index])
        top, leader_low, rival_low = max(top, high), max(leader_low, low), max(rival_low, min(leader_low, low))
    return top - rival_low


@kernel
def _classify(
    held: Held[_Test], offsets: U32, pixels: U32, counts: U16, start: int, stop: int
) -> tuple[int, int, bool]:
    test, photons = held.value, 0
    for frame in range(start, stop):
        photons += add_frame(test.ratios, pixels, counts, offsets[frame], offsets[frame + 1])
        if _greatest_lead(test) >= test.least_lead:
            pool_classes(test.ratios.sums, test.log_weights, test.class_starts, test.log_scores)
            if weigh(test.rule, test.log_scores)[1] > test.threshold:
                return frame + 1, photons, True
    pool_classes(test.ratios.sums, test.log_weights, test.class_starts, test.log_scores)
    return stop, photons, False


def _least_lead(rule: Rule, threshold: float) -> float:
    """An answer's expected cost is at least its chance of error times the cost of the cheapest mistake."""
    cheapest = rule.costs[~np.eye(len(rule.costs), dtype=bool)].min(initial=1)
    if threshold == math.inf:
        return math.inf
    odds = cheapest * (1 + math.exp(threshold)) - 1
    return math.log(odds) - _ROUNDING_NATS if odds > 0 else -math.inf


class TemplateClassifier(GatedDecider):
    """Classifies with no training. `rates` is (classes, H, W[, C]) expected photons a frame, or a dict by label.

    A class has several templates if `labels` repeats its name, or if its entry in the dict is a stack.
    `brightness=(low, high)` averages over an unknown factor on the rates, and `dark_rate` is added after it.
    `time_cost` is what a frame costs where a mistake costs 1, and `exposure_frames` fixes the exposure.
    With `active`, the test asks the source to light only the pixels that tell its leading classes apart.
    """

    def __init__(
        self,
        rates: TemplatesLike,
        *,
        labels: Sequence[str] | None = None,
        error: float | None = None,
        time_cost: float | None = None,
        exposure_frames: int | None = None,
        priors: ArrayLike | None = None,
        costs: ArrayLike | None = None,
        brightness: Sequence[float] | None = None,
        dark_rate: float = 0.0,
        binary: bool | None = None,
        active: bool = False,
        max_frames: int = DEFAULT_MAX_FRAMES,
    ) -> None:
        self.templates = templates = as_seen(make_templates(rates, labels).at_brightness(brightness), dark_rate)
        self.labels, self.active = templates.labels, bool(active)
        if len(self.labels) < 2:
            raise InputError("templates need two classes or more. To detect one thing, add the empty scene as a class.")
        self.goal = make_goal(error, time_cost, exposure_frames, max_frames)
        self.rule = make_rule(len(self.labels), priors, costs)
        self.nats_per_frame = float(np.median(nearest_divergences(templates.by_input, templates.classes)))
        if self.nats_per_frame < INDISTINCT_NATS:
            raise InputError(
                "the classes' templates are the same, or differ only by a brightness that is not known. "
                "Give different ones, or the light level (--white-rate)."
            )
        self.threshold = self.goal.log_odds(self.nats_per_frame)
        self._root_rates = np.sqrt(templates.by_input.T, order="C")
        self._attach_own(templates.input_shape, binary)

    def evidence(self) -> tuple[F64, float]:
        scores = self._test.log_scores + self.rule.log_priors
        return scores - np.logaddexp.reduce(scores), self.threshold

    def describe(self) -> dict[str, Any]:
        certified = self.goal.error is not None and not self.rule.costs.size and not self.templates.estimated
        return {"kind": "templates", "certified": certified, **super().describe(), **self.templates.describe()}

    def _prepare(self, sensor: Sensor, pixel_map: PixelMap) -> None:
        super()._prepare(sensor, pixel_map)
        templates = self.templates
        self.guard = guard_for(templates, sensor, pixel_map, active=self.active)
        rates = by_pixel(templates, pixel_map)
        ratios = make_ratios(rates, rates.mean(axis=1, keepdims=True), pixel_map, binary=sensor.binary)
        pooling = templates.log_weights, templates.class_starts, np.zeros(len(self.labels))
        self._test = _Test(ratios, *pooling, self.rule, self.threshold, _least_lead(self.rule, self.threshold))
        self._held = hold(self._test)
        self._classify = bind(_classify, self._held, *NO_EVENTS, 0, 0)
        self._answer()

    def _restart(self) -> None:
        self._test.ratios.sums[:] = self._test.log_scores[:] = 0
        super()._restart()

    def _take(self, offsets: U32, pixels: U32, counts: U16, start: int, stop: int) -> tuple[int, int, bool]:
        return self._classify(self._held, offsets, pixels, counts, start, stop)

    def _answer(self) -> tuple[int, float, None]:
        label, _ = weigh(self.rule, self._test.log_scores)
        return label, posterior(self.rule, self._test.log_scores, label), None

    def _use(self, pixels: Bools) -> None:
        self._test.ratios.used[:] = pixels
        update_drifts(self._test.ratios)

    def _worth_lighting(self) -> Bools:
        classes = self.templates.classes
        scores = self._test.ratios.sums + self.templates.log_weights + self.rule.log_priors[classes]
        return telling_inputs(self._root_rates, scores, classes != classes[scores.argmax()])[self.pixel_map.targets]
