"""Templates as the evidence of a search."""

from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from ..evidence.likelihood import Ratios, add_frame, make_ratios, on_sensor, update_drifts
from ..evidence.mixes import Mixer, Shares, make_mixer, mix_kinds, mix_location
from ..evidence.templates import INDISTINCT_NATS, Templates, as_seen, check_size, nearest_divergences
from ..kernels import F64, U16, U32, Bools, Held, bind, hold, kernel
from ..pixelmap.guard import Guard
from ..pixelmap.mapping import DROPPED, PixelMap
from ..sources.block import Sensor
from ..stopping.goal import DEFAULT_MAX_FRAMES
from ..stopping.lighting import telling
from .exact import NO_EVENTS, guard_for
from .locations import GO_ON, Grid, LocalEvidence, crossing


class _Scan(NamedTuple):
    ratios: Ratios
    mixer: Mixer
    is_homogeneous: bool
    """One target stands against one distractor, so the sums are the log likelihood ratios themselves."""
    surfaces: F64


@kernel
def _scan(held: Held[_Scan], offsets: U32, pixels: U32, counts: U16, start: int, stop: int) -> tuple[int, int, int]:
    scan, photons = held.value, 0
    templates = scan.ratios.excess.shape[1]
    for frame in range(start, stop):
        photons += add_frame(scan.ratios, pixels, counts, offsets[frame], offsets[frame + 1])
        if not scan.is_homogeneous:
            for location in range(len(scan.mixer.log_ratios)):
                mix_location(scan.mixer, location, scan.ratios.sums[location * templates : (location + 1) * templates])
            mix_kinds(scan.mixer)
        outcome = crossing(scan.surfaces, scan.mixer.log_ratios)
        if outcome != GO_ON:
            return frame + 1, photons, outcome
    return stop, photons, GO_ON


class LocalTemplates(LocalEvidence):
    frame_limit = DEFAULT_MAX_FRAMES

    def __init__(self, templates: Templates, shares: Shares, grid: Grid, gains: F64, dark_rate: float) -> None:
        self._templates = templates = as_seen(templates, dark_rate=dark_rate)
        self._shares, self._grid, self._gains, self._dark_rate = shares, grid, gains, float(dark_rate)
        self._is_target = shares.targets.sum(axis=0)[templates.classes] > 0
        self.exact = not templates.estimated
        self._nats = float(np.median(nearest_divergences(templates.by_input, self._is_target)[self._is_target]))
        if self._nats < INDISTINCT_NATS:
            raise InputError("the target's template is a distractor's too, or is so at some unknown brightness.")

    def prepare(self, sensor: Sensor, pixel_map: PixelMap, surfaces: F64) -> None:
        templates, grid, mapped = self._templates, self._grid, pixel_map.targets != DROPPED
        check_size(len(templates.rates), sensor.pixels)
        locations, inputs = grid.split(np.where(mapped, pixel_map.targets, 0))
        tile = templates.by_input
        light = (tile - self._dark_rate).clip(0)[inputs] * self._gains[locations, None]
        rates = on_sensor(light + self._dark_rate, templates, pixel_map)
        mixer = make_mixer(self._shares, templates.classes, templates.log_weights, grid.locations)
        if is_homogeneous := len(templates.rates) == 2:
            target, reference = rates[:, self._is_target], rates[:, ~self._is_target]
        else:
            target, reference = rates, rates.mean(axis=1, keepdims=True)
        ratios = make_ratios(target, reference, pixel_map, binary=sensor.binary, locations=(locations, grid.locations))
        self._state = _Scan(
            ratios, mixer._replace(log_ratios=ratios.sums) if is_homogeneous else mixer, is_homogeneous, surfaces
        )
        self._held = hold(self._state)
        self._scan = bind(_scan, self._held, *NO_EVENTS, 0, 0)
        self.log_ratios, self.pixel_locations = self._state.mixer.log_ratios, locations

        information = self._information(np.sqrt(tile))
        self.informative = telling(information)[inputs]
        seen = information[inputs] * mapped * rates.sum(axis=1) / tile.sum(axis=1)[inputs]
        self.drifts = np.maximum(
            self._nats * np.bincount(locations, seen, grid.locations) / information.sum(), INDISTINCT_NATS
        )

    def _information(self, root_rates: F64) -> F64:
        """For each input of a location, the mean squared Hellinger distance between a target and a distractor."""
        targets, distractors = root_rates[:, self._is_target], root_rates[:, ~self._is_target]
        return np.asarray(
            (targets.mean(axis=1) - distractors.mean(axis=1)) ** 2 + targets.var(axis=1) + distractors.var(axis=1)
        )

    def guard(self, sensor: Sensor, pixel_map: PixelMap, *, active: bool) -> Guard | None:
        return guard_for(self._templates, sensor, pixel_map, active=active)

    def take(self, offsets: U32, pixels: U32, counts: U16, start: int, stop: int) -> tuple[int, int, int]:
        return self._scan(self._held, offsets, pixels, counts, start, stop)

    def use(self, pixels: Bools) -> None:
        self._state.ratios.used[:] = pixels
        update_drifts(self._state.ratios)

    def clear(self) -> None:
        self._state.ratios.sums[:] = self.log_ratios[:] = 0

    def describe(self) -> dict[str, Any]:
        return {**self._templates.describe(), "gains": self._gains.tolist()}
