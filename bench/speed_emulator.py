"""The emulator beside plain numpy and visionsim (`pip install --no-deps visionsim`; it also needs torch)."""

import sys
from collections.abc import Iterator
from itertools import count

import numpy as np
from measure import Row, best_time

import photonpipe
from photonpipe.firmware_sim.options import read_setup
from photonpipe.firmware_sim.source import Emulator
from photonpipe.sources.events import pack_frames
from photonpipe.sources.source import Source, Stop

NUMPY = "np.packbits(rng.random(n, 'f4') < p)"

# The preset's dark counts alone give p = 0.0015, so the dimmest case also halves the exposure.
SPAD512_LIGHT = {
    0.001: {"ppp_per_frame": 0.0021, "exposure_s": 5e-6},
    0.01: {"ppp_per_frame": 0.0343},
    0.1: {"ppp_per_frame": 0.415},
}


def packed_frame_time(source: Source, photons: int = 4_000_000) -> tuple[float, float]:
    """The time to make and pack one frame, and the share of ones in it."""
    pixels, frames, ones = source.sensor.pixels, 0, 0

    def work() -> None:
        nonlocal frames, ones
        frames = ones = 0
        while ones < photons:
            block = source.read(1.0)
            assert block is not None
            pack_frames(block.offsets, block.pixels, pixels)
            frames, ones = frames + block.frames, ones + len(block.pixels)

    time_s = best_time(work)
    return time_s / frames, ones / frames / pixels


def numpy_frame_time(pixels: int, p: float) -> float:
    rng, frames = np.random.default_rng(0), max(1, 20_000_000 // pixels)
    return best_time(lambda: [np.packbits(rng.random(pixels, dtype="f4") < p) for _ in range(frames)]) / frames


def visionsim_frame_time(side: int, p: float) -> float | None:
    try:
        from visionsim.emulate.spc import emulate_spc
    except ImportError:
        print("visionsim is not installed, so its row is left out.", file=sys.stderr)
        return None
    rng, image = np.random.default_rng(0), np.full((side, side), -np.log1p(-p), np.float32)
    return best_time(lambda: [emulate_spc(image, rng=rng) for _ in range(10)]) / 10


def large_sensor_rows() -> Iterator[Row]:
    for nominal_p, light in SPAD512_LIGHT.items():
        with photonpipe.open("emulator:spad512", scenes="flat", **light) as source:
            ours_s, p = packed_frame_time(source)
        assert abs(p / nominal_p - 1) < 0.02, p
        feature = f"emulator, spad512 physics, packed 512x512, p = {nominal_p}"
        yield Row(feature, "frame", ours_s, NUMPY, numpy_frame_time(512 * 512, p))
        if peer_s := visionsim_frame_time(512, p):
            yield Row(feature, "frame", ours_s, "visionsim emulate_spc", peer_s)
    for name, side, ppp in ("emulator", 128, 0.0001), ("emulator", 128, 0.357), ("emulator:qis", 1024, 0.0015):
        with photonpipe.open(name, scenes="flat", height=side, width=side, ppp_per_frame=ppp) as source:
            ours_s, p = packed_frame_time(source, photons=int(min(4e6, ppp * 2e9)))
        feature = f"{name}, packed {side}x{side}, p = {p:.1g}"
        yield Row(feature, "frame", ours_s, NUMPY, numpy_frame_time(side * side, p))


def reference_rows(trials: int = 1000, frames: int = 256) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    with photonpipe.open("emulator", block_frames=frames) as source:
        assert isinstance(source, Emulator)
        chances = (0.0025 * (0.03 + 0.97 * source.script.pictures.levels.reshape(-1, 784) / 255)).astype("f4")

        def run_trials() -> None:
            for _ in range(trials):
                block = source.read(1.0)
                assert block is not None
                source.control(Stop(block.trial, block.end_frame))
                source.read(1.0)

        ours_s = best_time(run_trials) / trials
    numpy_s = best_time(lambda: [np.nonzero(rng.random((frames, 784), "f4") < p) for p in chances[:100]]) / 100
    yield Row(f"emulator, a reference trial of {frames} frames", "trial", ours_s, "numpy, as one block", numpy_s)

    # A clock that gains one period whenever it is read makes every read find one frame, without waiting.
    with Emulator("emulator", read_setup("emulator", {"paced": True}), count(0, 10_000).__next__) as paced:
        ours_s = best_time(lambda: sum(paced.read(0) is None for _ in range(20_000))) / 20_000
    numpy_s = best_time(lambda: sum(len(np.flatnonzero(rng.random(784, "f4") < chances[0])) for _ in range(20_000)))
    yield Row("emulator, paced, one reference frame a read", "frame", ours_s, "numpy, one frame", numpy_s / 20_000)


def rows() -> Iterator[Row]:
    yield from large_sensor_rows()
    yield from reference_rows()
