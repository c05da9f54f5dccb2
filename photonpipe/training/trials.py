"""Held-out trials, one an example: traced to the exposure limit, or decided by the real runtime."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import onnx

from ..deciding.classifier import Classifier
from ..kernels import F32, F64, I64, U32, Bools
from ..model.file import Model
from ..model.graph import Part
from ..sources.block import Block
from .examples import FLAT, Examples
from .thresholds import Traces

Trial = tuple[int, U32]
"""The index of the true output, and the pixel of each photon in order of arrival."""


def draw_trials(examples: Examples, chosen: I64, photons: int, rng: np.random.Generator) -> Iterator[Trial]:
    """An index of FLAT gives an even field, as of a capped lens, whose truth is "nothing there"."""
    for index in chosen:
        if index == FLAT:
            yield len(examples.class_names), rng.integers(math.prod(examples.shape), size=photons, dtype=np.uint32)
        else:
            yield int(examples.labels[index]), examples.arrivals(index, photons, rng)


class Tracer:
    """Gives one output of a graph at set numbers of photons."""

    def __init__(self, proto: onnx.ModelProto, output: str, examples: Examples, looks: F64) -> None:
        height, width, channels = examples.shape
        self.looks = looks
        self._counts, self._exposure = np.zeros((1, channels, height, width), np.float32), np.ones(1, np.float32)
        self._inputs = np.arange(self._counts.size).reshape(channels, height, width).transpose(1, 2, 0).ravel()
        self._part = Part(proto, {"counts": self._counts, "exposure": self._exposure}, [output])
        self._out = np.zeros(self._part.values()[0].size, np.float32)
        self._part.bind(self._out)

    def scores(self, pixels: U32) -> F32:
        """(looks, outputs)."""
        scores, counts = np.empty((len(self.looks), len(self._out)), np.float32), self._counts.reshape(-1)
        counts[:] = taken = 0
        for look, photons in enumerate(self.looks.astype(int).tolist()):
            np.add.at(counts, self._inputs[pixels[taken:photons]], np.float32(1))
            self._exposure[0] = taken = min(photons, len(pixels))
            self._part.run()
            scores[look] = self._out
        return scores

    def trace(self, trials: Iterable[Trial]) -> Traces:
        log_odds, wrong = [], []
        for truth, pixels in trials:
            scores = self.scores(pixels)
            log_odds.append(best_log_odds(scores))
            wrong.append((scores.argmax(axis=1) != truth) | (self.looks > len(pixels)))
        return Traces(self.looks, np.array(log_odds), np.array(wrong))


def best_log_odds(log_scores: F32) -> F64:
    """log(p / (1 - p)) of the most probable entry along the last axis."""
    ranked = np.sort(log_scores.astype(np.float64))
    return np.asarray(ranked[..., -1] - np.logaddexp.reduce(ranked[..., :-1], axis=-1))


def dim_frames(photons: int) -> U32:
    """The offsets of frames of one photon each, which later grow by 1% a frame.

    Dim light gives the most looks, and so the most chances to stop on a wrong answer.
    """
    growing = np.geomspace(100, max(photons, 100), int(100 * np.log(max(photons, 100) / 100)) + 2).round()
    return np.unique(np.minimum(np.append(np.arange(100), growing), photons)).astype(np.uint32)


class _Retrying(Classifier):
    """Decides one trial under many thresholds, which mostly ask ONNX Runtime about the same photons."""

    def __init__(self, model: Model) -> None:
        super().__init__(model, time_cost=0.0)
        self.known: dict[tuple[str, int], F64] = {}
        run, log_scores = self._network.run, self._network.state.log_scores

        def run_once(output: str, tick: int) -> None:
            if (output, tick) not in self.known:
                run(output, tick)
                self.known[output, tick] = log_scores.copy()
            log_scores[:] = self.known[output, tick]

        self._network.run = run_once  # type: ignore[method-assign]


def mistakes(model: Model, trials: Iterable[Trial]) -> Bools:
    """(trials, members of the family). A trial that runs out of photons counts as a mistake."""
    classifier, rows = _Retrying(model), []
    for truth, pixels in trials:
        block, label = Block(0, 0, dim_frames(len(pixels)), pixels), None if truth == len(classifier.labels) else truth
        classifier.known.clear()
        row = []
        for member in model.metadata.family:
            classifier.retune(member)
            decision = classifier.advance(block, 0)[1]
            row.append(decision is None or decision.label != label)
        rows.append(row)
    return np.array(rows)
