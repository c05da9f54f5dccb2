"""A WaldNet and its sequential test."""

import operator
import os
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError, ModelError
from ..evidence.network import Network, catch_up, look
from ..kernels import F64, bind, hold
from ..model.file import Model, load_model
from ..model.metadata import Thresholds
from ..pixelmap.guard import Guard
from ..pixelmap.mapping import PixelMap
from ..sources.block import NO_COUNTS, Block, Sensor, no_frames
from ..stopping.choice import for_error, for_time_cost
from ..stopping.rule import make_rule, threshold_at
from ..stopping.sequential import CONFIRM, GO_ON, STOP, make_test
from .decider import Decider
from .decision import Decision
from .network_trial import RUN_FAST, TALLY, NetworkTrial, forget, judge, take_frames, verdict

if TYPE_CHECKING:
    from .templates import TemplateClassifier


class Classifier(Decider):
    """Classifies with a shipped model (`mnist`, `mnist-fast`, `cifar10`) or an ONNX file.

    Give at most one way to stop: an `error` rate, which the model must be able to certify; a `time_cost`, in errors for
    each unit of the model's clock; or a fixed `exposure_frames`. With none, the model's default error rate applies.
    `ppp_per_frame` is for a model that must be told the light, where the source does not say.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Model,
        *,
        error: float | None = None,
        time_cost: float | None = None,
        exposure_frames: int | None = None,
        priors: ArrayLike | None = None,
        costs: ArrayLike | None = None,
        ppp_per_frame: float | None = None,
    ) -> None:
        self.model = model if isinstance(model, Model) else load_model(model)
        metadata = self.model.metadata
        self.labels, self.input_shape = metadata.labels, self.model.input_shape
        rule = make_rule(len(self.labels), priors, costs, has_nothing=metadata.has_nothing)
        if [error, time_cost, exposure_frames].count(None) < 2:
            raise InputError("give only one of an error rate, a cost of time and a fixed exposure.")
        if exposure_frames is not None:
            if not 1 <= operator.index(exposure_frames) < 1 << 62:
                raise InputError(f"a fixed exposure is 1 frame or more, not {exposure_frames}.")
            self._test = make_test(metadata, rule, int(exposure_frames))
        elif time_cost is not None:
            thresholds, error = for_time_cost(metadata, time_cost)
            self._test = make_test(metadata, rule, thresholds)
        else:
            error = metadata.default_error if error is None else error
            self._test = make_test(metadata, rule, for_error(metadata, self.model.name, error))
        self._settings = {
            "error": error,
            "certified": error is not None and priors is None and costs is None,
            "time_cost": time_cost,
            "exposure_frames": exposure_frames,
            "priors": None if priors is None else np.asarray(priors, float).tolist(),
            "costs": None if costs is None else np.asarray(costs, float).tolist(),
        }
        self._ppp_per_frame = ppp_per_frame
        self._deciding_output = "confirm" if metadata.confirmation else "fast"
        self._network = Network(self.model, 1.0)
        height, width, channels = self.input_shape
        self.attach(Sensor(name="frames", height=height, width=width, channels=channels, ppp_per_frame=ppp_per_frame))

    @staticmethod
    def from_templates(rates: Any, **options: Any) -> "TemplateClassifier":
        """With no training: `rates` is (classes, H, W), the photons expected in a frame. See `TemplateClassifier`."""
        from .templates import TemplateClassifier

        return TemplateClassifier(rates, **options)

    def retune(self, thresholds: Thresholds) -> None:
        """Start afresh with other thresholds, for measuring them. It is far quicker than making a new classifier."""
        self._test.log_odds[:] = thresholds.log_odds
        self._settings |= {"error": thresholds.error_bound, "certified": False, "time_cost": None}
        self.reset()

    def _prepare(self, sensor: Sensor, pixel_map: PixelMap) -> None:
        metadata = self.model.metadata
        self.guard = Guard(sensor, pixel_map, metadata.roughness)
        ppp_per_frame = sensor.ppp_per_frame or self._ppp_per_frame
        self._lacks_light = metadata.clock == "ppp" and ppp_per_frame is None
        if metadata.clock == "ppp" and ppp_per_frame is not None:
            self._network = Network(self.model, float(ppp_per_frame * pixel_map.bin**2))
        self._tally = np.zeros(1, TALLY)
        clock = metadata.clock == "photons", self._network.tick_exposure
        trial = NetworkTrial(pixel_map.targets, pixel_map.weights, self._network.state, self._test, *clock, self._tally)
        self._held = hold(trial)
        self._take_frames = bind(take_frames, self._held, *no_frames(), NO_COUNTS, 0)
        self._judge = bind(judge, self._held, False)
        self._verdict, self._forget = bind(verdict, self._held), bind(forget, self._held)

    def _restart(self) -> None:
        self._forget(self._held)
        self._shown_output = "fast"

    def advance(self, block: Block, start: int) -> tuple[int, Decision | None]:
        if self._lacks_light:
            raise ModelError(f"{self.model.name}: this model must be told the light level. Give it as ppp_per_frame.")
        counts = NO_COUNTS if block.counts is None else block.counts
        while True:
            start, step, tick = self._take_frames(self._held, block.offsets, block.pixels, counts, start)
            if step == GO_ON:
                return start, None
            if step == RUN_FAST:
                self._network.run("fast", tick)
                step = self._judge(self._held, False)
            if step == CONFIRM:
                self._network.run("confirm", tick)
                step = self._judge(self._held, True)
            if step == STOP:
                return start, self._decide(tick, truncated=False)

    def _decide(self, tick: int, *, truncated: bool) -> Decision:
        answer, frames, photons, confidence, unsure = self._verdict(self._held)
        self._shown_output = self._deciding_output
        forced = unsure and not truncated
        if tick * self._network.tick_exposure < self._test.least_exposure:
            # The network was never trained on so little light, so its answer would mean nothing.
            return Decision(None, frames, photons, 0.0, not truncated, truncated)
        return Decision(answer if answer < len(self.labels) else None, frames, photons, confidence, forced, truncated)

    def conclude(self) -> Decision | None:
        if self._tally["frames"][0] == 0:
            return None
        self.log_posteriors(self._deciding_output)
        return self._decide(int(self._tally["tick"][0]), truncated=True)

    def log_posteriors(self, output: str = "fast") -> F64:
        """The model's output `fast` or `confirm` on the photons so far, without priors."""
        state, tick = self._network.state, int(self._tally["tick"][0])
        if output != "fast" or not look(state, tick):
            catch_up(state)
            self._network.run(output, tick)
        return _normalised(state.log_scores)

    def evidence(self) -> tuple[F64, float]:
        test, exposure = self._test, float(self._tally["tick"][0]) * self._network.tick_exposure
        log_scores = self.log_posteriors(self._shown_output) if exposure > 0 else 0.0
        return _normalised(log_scores + test.rule.log_priors), threshold_at(test.log_knots, test.log_odds, exposure)

    def describe(self) -> dict[str, Any]:
        metadata = self.model.metadata
        reference = {
            "trials": metadata.held_out_trials,
            "sequential": [[member.mean_exposure, member.error] for member in metadata.family],
            "fixed": [list(point) for point in metadata.fixed],
        }
        identity = {"kind": "network", "model": self.model.name, "sha256": self.model.sha256, "clock": metadata.clock}
        return identity | self._settings | {"reference": reference}

    def __repr__(self) -> str:
        name = "exposure_frames" if self._settings["error"] is None else "error"
        return f"Classifier({self.model.name!r}, {name}={self._settings[name]})"


def _normalised(log_scores: F64) -> F64:
    return np.asarray(log_scores - np.logaddexp.reduce(log_scores))
