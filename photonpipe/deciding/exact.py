"""Tests whose likelihood depends on whether frames are binary, which pushed frames must tell by their type."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import InputError
from ..evidence.templates import Templates
from ..pixelmap.guard import Guard, roughness
from ..pixelmap.mapping import PixelMap
from ..sources.block import NO_COUNTS, Sensor, Shape, no_frames
from .decider import Decider
from .decision import Decision

NO_EVENTS = *no_frames(), NO_COUNTS
"""Offsets, pixels and counts of the types that a block's have, to compile a kernel with."""


_LEAST_ROUGHNESS = 0.2


def guard_for(templates: Templates, sensor: Sensor, pixel_map: PixelMap, *, active: bool) -> Guard | None:
    """Templates from recordings show the sensor's hot pixels already. A gate, or a bin, hides how rough a scene is."""
    if templates.estimated:
        return None
    # Templates model the dark counts, so there is no need to warn of them.
    pixel_map = pixel_map._replace(dark_per_frame=pixel_map.dark_per_frame[:0])
    if active or pixel_map.bin > 1:
        return Guard(sensor, pixel_map, None)
    # The border counts too, since a search sets unlike templates side by side.
    framed = np.pad(templates.rates, ((0, 0), (1, 1), (1, 1), (0, 0)))
    return Guard(sensor, pixel_map, max(roughness(framed), roughness(templates.rates), _LEAST_ROUGHNESS))


class ExactDecider(Decider):
    binary: bool | None
    """Whether pushed frames are binary. None leaves it to the first of them, which are binary if they are bool."""

    def push(self, frames: ArrayLike) -> Decision | None:
        return super().push(self._checked(frames))

    def _attach_own(self, shape: Shape, binary: bool | None) -> None:
        self.input_shape, self.binary = shape, binary
        self._own_sensor = Sensor(
            name="frames", height=shape[0], width=shape[1], channels=shape[2], binary=bool(binary)
        )
        self.attach(self._own_sensor)

    def _checked(self, frames: ArrayLike) -> NDArray[Any]:
        array = np.asarray(frames)
        if self.binary is None and self.sensor is self._own_sensor:
            self.binary = False
            if array.dtype == bool:
                self._turn_binary()
        if self.sensor.binary and array.dtype.kind in "iu" and array.max(initial=0) > 1:
            raise InputError(f"binary frames hold 0 or 1, and these hold up to {array.max()}. Give binary=False.")
        return array

    def _turn_binary(self) -> None:
        self._attach_own(self.input_shape, True)
