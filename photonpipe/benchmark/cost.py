"""What a frame costs through `Classifier.push`, on the reference workload."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..deciding.decider import Decider
from ..kernels import Bools
from ..pipeline.records import Observer
from ..pipeline.run import run
from ..sources.block import Block
from ..sources.events import to_dense
from ..sources.source import Source
from .dense import DenseBaseline

BLOCK_FRAMES = 100
_DENSE_FRAMES = 4000


@dataclass(frozen=True)
class Cost:
    """Seconds for each frame that a decision used."""

    blocks_s: float
    single_frames_s: float
    dense_s: float
    frames_per_decision: float


def best_time(work: Callable[[], object], repeats: int = 3) -> float:
    """The shortest of a few runs, after one that compiles kernels and fills caches."""
    work()
    times_s = []
    for _ in range(repeats):
        start_s = time.perf_counter()
        work()
        times_s.append(time.perf_counter() - start_s)
    return min(times_s)


class _Film(Observer):
    def __init__(self, pixel_count: int) -> None:
        self.trials: dict[int, list[Bools]] = {}
        self._pixel_count = pixel_count

    def block(self, block: Block) -> None:
        self.trials.setdefault(block.trial, []).append(to_dense(block, self._pixel_count) > 0)


def dense_trials(source: Source, decider: Decider, trials: int) -> list[Bools]:
    """Each trial of a binary sensor as (T, H, W[, C]) frames, to the end of the block in which the decider stops."""
    sensor, film = source.sensor, _Film(source.sensor.pixels)
    shape = sensor.shape if sensor.channels > 1 else sensor.shape[:2]
    decisions = list(run(source, decider, trials=trials, hold_frames=BLOCK_FRAMES, observers=[film]))
    return [
        np.concatenate(blocks)[: decision.frames + BLOCK_FRAMES].reshape(-1, *shape).copy()
        for blocks, decision in zip(film.trials.values(), decisions, strict=True)
    ]


def push_all(decider: Decider, trials: Sequence[Sequence[Bools]]) -> int:
    """Push each trial's pieces until the test stops. Gives the frames used."""
    used = 0
    for pieces in trials:
        decider.reset()
        for piece in pieces:
            if (decision := decider.push(piece)) is not None:
                used += decision.frames
                break
    return used


def in_blocks(trials: list[Bools]) -> list[list[Bools]]:
    return [np.split(frames, range(BLOCK_FRAMES, len(frames), BLOCK_FRAMES)) for frames in trials]


def measure_cost(decider: Decider, trials: list[Bools]) -> Cost:
    blocks, singles = in_blocks(trials), [list(frames) for frames in trials]
    used, baseline, frames = push_all(decider, blocks), DenseBaseline(), np.concatenate(trials[:100])[:_DENSE_FRAMES]
    return Cost(
        blocks_s=best_time(lambda: push_all(decider, blocks)) / used,
        single_frames_s=best_time(lambda: push_all(decider, singles)) / used,
        dense_s=best_time(lambda: baseline.push(frames)) / len(frames),
        frames_per_decision=used / len(trials),
    )
