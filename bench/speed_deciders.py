"""Templates, onset and search beside plain numpy, which gets the same input and must reach the same log odds."""

import math
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import numpy as np
from measure import Row, best_time

import photonpipe
from photonpipe.deciding.decider import Decider
from photonpipe.kernels import F64
from photonpipe.sources.block import Block
from photonpipe.sources.events import check_block, pack_frames, to_dense

SIDES = 28, 128, 512, 1024
LIGHT = 0.0001, 0.01, 0.3
CAMERA = "a frame at 100,000 a second", 1e-5
FALSE_ALARMS = 1e-15
NEVER_SURE = {"error": 1e-15, "binary": True}


def flat_light(side: int, p: float, photons: float = 2.1e6, most_frames: int = 30_000) -> list[Block]:
    """Binary frames whose pixels fire with probability p, in blocks such as a file gives."""
    random, pixels = np.random.default_rng(0), side * side
    frames = int(np.clip(1e5 / (p * pixels), 1, 1000))
    blocks = []
    for _ in range(min(math.ceil(photons / (p * pixels * frames)), most_frames // frames)):
        places = random.geometric(p, int(1.2 * p * pixels * frames) + 100).cumsum() - 1
        offsets = places.searchsorted(np.arange(frames + 1) * pixels).astype(np.uint32)
        blocks.append(Block(0, 0, offsets, (places[: offsets[-1]] % pixels).astype(np.uint32)))
    return blocks


class Task:
    """Templates so alike that no test stops, so that every frame is used and every exponential is taken."""

    def __init__(self, kind: str, side: int, p: float, blocks: list[Block], templates: int = 2) -> None:
        self.kind, self.blocks, self.frames = kind, blocks, sum(block.frames for block in blocks)
        self.grid = (16 if side % 16 == 0 else 4) if kind == "search" else 1
        tile, rate = side // self.grid, -math.log1p(-p)
        contrast = 1 / math.sqrt(sum(len(block.pixels) for block in blocks))
        tiles = rate * (1 + contrast * np.random.default_rng(1).normal(size=(templates, tile, tile)))
        self.decider: Decider
        if kind == "search":
            self.decider = photonpipe.Search(tiles, target=1, grid=(self.grid, self.grid), **NEVER_SURE)
        else:
            self.decider = classifier = photonpipe.Classifier.from_templates(tiles, **NEVER_SURE)
        if kind == "onset":
            self.decider = photonpipe.Watcher(classifier, background=rate, false_alarms_per_frame=FALSE_ALARMS)

        rates = np.tile(tiles, (1, self.grid, self.grid)).reshape(templates, -1)
        rates, reference = (rates[1:], rates[0]) if kind == "search" else (rates, rate)
        self.weights = np.log(np.expm1(rates) / np.expm1(reference)).astype(np.float32)
        self.locations = np.arange(self.grid**2).reshape(self.grid, -1).repeat(tile, 0).repeat(tile, 1).ravel()
        self.drifts = np.concatenate([np.bincount(self.locations, one - reference) for one in rates])

    def ours(self, dense: np.ndarray | None) -> float:
        """What a run does with each block, or else `push`. Gives the last class's log posterior."""
        decider = self.decider
        decider.conclude()
        decider.reset()
        assert decider.guard is not None
        decider.guard.forget()
        if dense is not None:
            assert decider.push(dense) is None
        for block in self.blocks if dense is None else ():
            check_block(block, decider.sensor)
            decider.guard.inspect(block)
            assert decider.advance(block, 0)[1] is None
        return float(decider.evidence()[0][len(decider.labels) - 1])

    def from_events(self, block: Block) -> F64:
        cells, pixels = self.grid**2, block.pixels.astype(np.intp)
        bins = np.repeat(np.arange(block.frames) * cells, np.diff(block.offsets))
        if cells > 1:
            bins += self.locations[pixels]
        sums = [np.bincount(bins, weights[pixels], block.frames * cells) for weights in self.weights]
        return np.hstack([one.reshape(block.frames, cells) for one in sums])

    def from_dense(self, frames: np.ndarray) -> F64:
        if self.kind != "search":
            return frames.reshape(len(frames), -1).astype(np.float32) @ self.weights.T
        shape = (self.grid, frames.shape[1] // self.grid) * 2
        sums = np.einsum("tayxb,ayxb->tax", frames.reshape(-1, *shape).astype(np.float32), self.weights.reshape(shape))
        return sums.reshape(len(frames), -1)

    def numpy(self, dense: np.ndarray | None) -> float:
        """The same, with the test's statistic at every frame."""
        pieces = map(self.from_events, self.blocks)
        if dense is not None:
            pieces = map(self.from_dense, np.array_split(dense, math.ceil(dense.size / 2**20)))
        total, onsets = np.zeros(len(self.drifts)), np.zeros(len(self.drifts))
        for piece in pieces:
            steps = piece - self.drifts
            sums = total + steps.cumsum(axis=0)
            total, odds = sums[-1], np.exp(sums)
            if self.kind == "onset":
                before = onsets + np.exp(steps - sums).cumsum(axis=0)
                onsets, chances = before[-1], (odds * before)[:, -1] * FALSE_ALARMS / 10 / len(total)
            elif self.kind == "search":
                chances = 1 - 1 / (1 + odds.mean(axis=1))
            else:
                chances = odds[:, -1] / odds.sum(axis=1)
        return math.log(chances[-1])

    def row(self, feature: str, dense: np.ndarray | None = None) -> Row:
        assert abs(self.ours(dense) - self.numpy(dense)) < 0.01, feature
        ours_s, numpy_s = (best_time(lambda way=way: way(dense), 2) / self.frames for way in (self.ours, self.numpy))
        name = f"search of {self.grid**2} locations" if self.kind == "search" else self.kind
        return Row(
            f"{name}, {feature}", "frame", ours_s, f"numpy on {'events' if dense is None else 'frames'}", numpy_s
        )


def grid_rows() -> Iterator[Row]:
    for kind, side, p in product(("templates", "onset", "search"), SIDES, LIGHT):
        yield Task(kind, side, p, flat_light(side, p)).row(f"{side}x{side} events, p = {p}")
    yield Task("templates", 28, 0.01, flat_light(28, 0.01), 10).row("10 classes, 28x28 events, p = 0.01")
    for kind, side in product(("templates", "onset", "search"), (28, 512)):
        blocks = flat_light(side, 0.001, photons=2e4)[:20]
        dense = np.concatenate([to_dense(block, side * side) > 0 for block in blocks]).reshape(-1, side, side)
        yield Task(kind, side, 0.001, blocks).row(f"{side}x{side} bool frames pushed, p = 0.001", dense)


def photon_rows(photons_per_frame: int = 100) -> Iterator[Row]:
    """The same photons a frame on 64 times the pixels."""
    for kind in "templates", "onset", "search":
        small, large = (
            Task(kind, side, p, flat_light(side, p)).row("")
            for side in (128, 1024)
            for p in [photons_per_frame / side**2]
        )
        feature = f"{kind}, {photons_per_frame} photons a frame on 1024x1024"
        yield Row(feature, "frame", large.ours_s, "the same on 128x128", small.ours_s)


def run_time(start: Callable[[], Iterator[object]], repeats: int = 3) -> float:
    """Of the runs alone, without building their tables."""
    runs = [start() for _ in range(repeats + 1)]
    return best_time(lambda: deque(runs.pop(), maxlen=0), repeats)


def camera_rows() -> Iterator[Row]:
    """A search that keeps deciding, on the whole of a SPAD512."""
    blocks, rate = flat_light(512, 0.001, photons=2e6), -math.log1p(-0.001)
    tiles, frames = np.full((2, 32, 32), rate), sum(block.frames for block in blocks)
    tiles[1, 12:20, 12:20] *= 2
    feature = "search of 256 locations, 512x512, p = 0.001"
    yield Row(f"{feature}, events", "frame", Task("search", 512, 0.001, blocks).row("").ours_s, *CAMERA)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as sources:
        with (path := Path(folder, "frames.bin")).open("wb") as file:
            for block in blocks:
                pack_frames(block.offsets, block.pixels, 512 * 512).tofile(file)

        def replay() -> Iterator[object]:
            source = sources.enter_context(photonpipe.open(path, format="spad512"))
            return photonpipe.run(source, photonpipe.Search(tiles, target=1, grid=(16, 16)))

        yield Row(f"{feature}, replay of a packed file", "frame", run_time(replay) / frames, *CAMERA)


def rows() -> Iterator[Row]:
    yield from camera_rows()
    yield from photon_rows()
    yield from grid_rows()


if __name__ == "__main__":
    for row in rows():
        print(f"{row.feature}: {row.ours_s * 1e6:.3g} us a frame, {row.speedup:.2f} times as fast as {row.baseline}")
