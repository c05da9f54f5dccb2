"""The kernels that take one trial's frames through the pixel map, a network and its sequential test."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..evidence.network import Accumulator, add_photons, clear, look
from ..kernels import F32, I32, U16, U32, Held, kernel, lean_kernel
from ..stopping.rule import posterior, threshold_at, weigh
from ..stopping.sequential import GO_ON, SequentialTest, after_confirm, after_fast, is_over, restart, take_look

RUN_FAST = -1
"""Beside the test's own steps: the look that is due needs ONNX Runtime."""

TALLY = np.dtype([("frames", "i8"), ("photons", "i8"), ("light", "f8"), ("tick", "i8")])
"""`light` is the photons as the pixel map weighs them, and `tick` the reading of the model's clock."""


class NetworkTrial(NamedTuple):
    targets: I32
    weights: F32
    network: Accumulator
    test: SequentialTest
    ticks_by_photons: bool
    tick_exposure: float
    tally: NDArray[Any]


@lean_kernel
def _take_frames(trial: NetworkTrial, offsets: U32, pixels: U32, counts: U16, start: int) -> tuple[int, int]:
    tally = trial.tally[0]
    for frame in range(start, len(offsets) - 1):
        photons, light = 0, 0.0
        for event in range(np.uint64(offsets[frame]), np.uint64(offsets[frame + 1])):
            target = trial.targets[pixels[event]]
            if target >= 0:
                count = counts[event] if len(counts) else 1
                amount = count * np.float64(trial.weights[pixels[event]])
                add_photons(trial.network, np.uint32(target), amount)
                photons += count
                light += amount
        tally["photons"] += photons
        tally["light"] += light
        tally["frames"] += 1
        tally["tick"] = int(tally["light"] + 0.5) if trial.ticks_by_photons else tally["frames"]
        exposure = tally["tick"] * trial.tick_exposure
        over = is_over(trial.test, exposure, tally["frames"])
        if over or take_look(trial.test, exposure):
            if not look(trial.network, tally["tick"]):
                return frame + 1, RUN_FAST
            step = after_fast(trial.test, trial.network.log_scores, exposure, over)
            if step != GO_ON:
                return frame + 1, step
    return len(offsets) - 1, GO_ON


@kernel
def take_frames(held: Held[NetworkTrial], offsets: U32, pixels: U32, counts: U16, start: int) -> tuple[int, int, int]:
    """Go on until Python is needed. Gives the first frame not taken, the step that is due, and the tick."""
    trial = held.value
    frame, step = _take_frames(trial, offsets, pixels, counts, start)
    return frame, step, trial.tally[0]["tick"]


@kernel
def judge(held: Held[NetworkTrial], confirmed: bool) -> int:
    """The next step, once ONNX Runtime has given the scores of `fast` or of `confirm`."""
    trial = held.value
    exposure = trial.tally[0]["tick"] * trial.tick_exposure
    over = is_over(trial.test, exposure, trial.tally[0]["frames"])
    if confirmed:
        return after_confirm(trial.test, trial.network.log_scores, exposure, over)
    return after_fast(trial.test, trial.network.log_scores, exposure, over)


@kernel
def verdict(held: Held[NetworkTrial]) -> tuple[int, int, int, float, bool]:
    """By the latest scores: the answer, frames, photons, confidence, and whether the threshold is still unmet."""
    trial = held.value
    test, tally, log_scores = trial.test, trial.tally[0], trial.network.log_scores
    answer, log_odds = weigh(test.rule, log_scores)
    met = log_odds >= threshold_at(test.log_knots, test.log_odds, tally["tick"] * trial.tick_exposure)
    return answer, tally["frames"], tally["photons"], posterior(test.rule, log_scores, answer), not met


@kernel
def forget(held: Held[NetworkTrial]) -> None:
    trial = held.value
    clear(trial.network)
    restart(trial.test)
    tally = trial.tally[0]
    tally["frames"], tally["photons"], tally["light"], tally["tick"] = 0, 0, 0.0, 0
