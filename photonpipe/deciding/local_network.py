"""A network as the evidence of a search. Its log posteriors, whose priors are even, stand in for log likelihoods."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..errors import ModelError
from ..evidence.head import Head, run_head
from ..evidence.mixes import Mixer, Shares, make_mixer, mix_kinds, mix_location
from ..evidence.network import Network
from ..evidence.rows import Rows, add_row
from ..kernels import F32, F64, I64, U16, U32, Bools, Held, bind, hold, kernel, lean_kernel
from ..model.file import Model
from ..pixelmap.guard import Guard
from ..pixelmap.mapping import DROPPED, PixelMap
from ..sources.block import Sensor
from ..stopping.choice import for_error
from .exact import NO_EVENTS
from .locations import EXHAUSTED, GO_ON, Grid, LocalEvidence, crossing

_RUN_NETWORK = -2
_LOOK_GROWTH = 1.1
"""A look through ONNX Runtime is dear, so a location has one only when its exposure has grown by this factor."""


class _Scan(NamedTuple):
    locations: I64
    inputs: I64
    weights: F32
    """By sensor pixel. The weight is 0 where the pixel is dropped or unlit."""
    rows: Rows
    head: Head
    ticks_by_photons: bool
    first_tick: int
    last_tick: int
    images: F64
    sums: F64
    clocks: F64
    next_looks: F64
    is_lit: Bools
    is_due: Bools
    """By location: its counts, its first layer, its ticks, the tick of its next look, and whether that has come."""
    log_scores: F64
    mixer: Mixer
    surfaces: F64


@lean_kernel
def _take_frame(scan: _Scan, pixels: U32, counts: U16, first: int, end: int) -> int:
    photons = 0
    for event in range(first, end):
        pixel, count = pixels[event], int(counts[event]) if len(counts) else 1
        if scan.weights[pixel] > 0:
            location, amount = scan.locations[pixel], count * np.float64(scan.weights[pixel])
            add_row(scan.rows, scan.inputs[pixel], amount, scan.sums[location])
            scan.images[location, scan.inputs[pixel]] += amount
            scan.clocks[location] += amount * scan.ticks_by_photons
            scan.is_due[location] = True
            photons += count
    if not scan.ticks_by_photons:
        for location in range(len(scan.clocks)):
            scan.clocks[location] += scan.is_lit[location]
    return photons


@lean_kernel
def _look(scan: _Scan) -> int:
    """Look at the locations that got a photon. Those that need ONNX Runtime stay due."""
    waiting = False
    for location in range(len(scan.clocks)):
        if scan.is_due[location]:
            tick = int(scan.clocks[location] + 0.5)
            scan.is_due[location] = tick >= max(scan.next_looks[location], len(scan.head.scales))
            waiting |= scan.is_due[location]
            if scan.first_tick <= tick < len(scan.head.scales):
                run_head(scan.head, scan.sums[location], tick, scan.log_scores)
                mix_location(scan.mixer, location, scan.log_scores)
    if waiting:
        return _RUN_NETWORK
    mix_kinds(scan.mixer)
    outcome = crossing(scan.surfaces, scan.mixer.log_ratios)
    return EXHAUSTED if outcome == GO_ON and scan.clocks[scan.mixer.log_ratios.argmax()] >= scan.last_tick else outcome


@kernel
def _scan(held: Held[_Scan], offsets: U32, pixels: U32, counts: U16, start: int, stop: int) -> tuple[int, int, int]:
    scan, photons = held.value, 0
    for frame in range(start, stop):
        photons += _take_frame(scan, pixels, counts, offsets[frame], offsets[frame + 1])
        outcome = _look(scan)
        if outcome != GO_ON:
            return frame + 1, photons, outcome
    return stop, photons, GO_ON


@kernel
def _settle(held: Held[_Scan], location: int) -> int:
    """Take in the scores that ONNX Runtime gave for this location."""
    scan = held.value
    mix_location(scan.mixer, location, scan.log_scores)
    scan.is_due[location] = False
    return _RUN_NETWORK if scan.is_due.any() else _look(scan)


class LocalNetwork(LocalEvidence):
    exact = False

    def __init__(self, model: Model, shares: Shares, grid: Grid) -> None:
        self._model, self._shares, self._grid = model, shares, grid
        metadata, classes = model.metadata, shares.targets.shape[1]
        self.frame_limit = metadata.frame_limit
        usual = for_error(metadata, model.name, metadata.default_error)
        self.drifts = np.full(grid.locations, math.log(classes / metadata.default_error) / usual.mean_exposure)

    def prepare(self, sensor: Sensor, pixel_map: PixelMap, surfaces: F64) -> None:
        metadata, count, classes = self._model.metadata, self._grid.locations, self._shares.targets.shape[1]
        self._lacks_light = metadata.clock == "ppp" and sensor.ppp_per_frame is None
        tick = (sensor.ppp_per_frame or 1.0) * pixel_map.bin**2 if metadata.clock == "ppp" else 1.0
        self._network, self._weights = Network(self._model, tick), pixel_map.weights
        self._output = "confirm" if metadata.confirmation else "fast"
        one = self._network.state
        locations, inputs = self._grid.split(np.where(pixel_map.targets != DROPPED, pixel_map.targets, 0))
        self._state = _Scan(
            locations=locations,
            inputs=inputs,
            weights=pixel_map.weights.copy(),
            rows=one.rows,
            head=one.head,
            ticks_by_photons=metadata.clock == "photons",
            first_tick=math.ceil(metadata.knots[0] / tick),
            last_tick=math.ceil(metadata.knots[-1] / tick),
            images=np.zeros((count, len(one.image))),
            sums=np.zeros((count, len(one.sums))),
            clocks=np.zeros(count),
            next_looks=np.zeros(count),
            is_lit=np.ones(count, np.bool_),
            is_due=np.zeros(count, np.bool_),
            log_scores=one.log_scores,
            mixer=make_mixer(self._shares, np.arange(classes), np.zeros(classes), count),
            surfaces=surfaces,
        )
        self._held = hold(self._state)
        self._scan, self._settle = bind(_scan, self._held, *NO_EVENTS, 0, 0), bind(_settle, self._held, 0)
        self.log_ratios, self.pixel_locations = self._state.mixer.log_ratios, locations
        self.informative = np.ones(sensor.pixels, np.bool_)

    def guard(self, sensor: Sensor, pixel_map: PixelMap, *, active: bool) -> Guard | None:
        return Guard(sensor, pixel_map, None if active else self._model.metadata.roughness)

    def take(self, offsets: U32, pixels: U32, counts: U16, start: int, stop: int) -> tuple[int, int, int]:
        if self._lacks_light:
            raise ModelError(f"{self._model.name}: this model searches only a source that knows its light level.")
        photons, outcome = 0, GO_ON
        while start < stop and outcome == GO_ON:
            start, more, outcome = self._scan(self._held, offsets, pixels, counts, start, stop)
            photons += more
            while outcome == _RUN_NETWORK:
                outcome = self._run_network(int(self._state.is_due.argmax()))
        return start, photons, outcome

    def _run_network(self, location: int) -> int:
        scan, one = self._state, self._network.state
        tick = int(scan.clocks[location] + 0.5)
        one.image[:], one.sums[:] = scan.images[location], scan.sums[location]
        self._network.run(self._output, tick)
        # A network knows nothing of exposures past its limit.
        scan.next_looks[location] = math.inf if tick >= scan.last_tick else min(tick * _LOOK_GROWTH, scan.last_tick)
        return self._settle(self._held, location)

    def use(self, pixels: Bools) -> None:
        self._state.weights[:] = self._weights * pixels
        self._state.is_lit[:] = np.bincount(self.pixel_locations[pixels], minlength=self._grid.locations)

    def clear(self) -> None:
        scan = self._state
        for array in scan.images, scan.sums, scan.clocks, scan.mixer.contrasts, scan.mixer.backgrounds, self.log_ratios:
            array[:] = 0
        scan.next_looks[:] = scan.first_tick

    def describe(self) -> dict[str, Any]:
        return {"model": self._model.name, "sha256": self._model.sha256}
