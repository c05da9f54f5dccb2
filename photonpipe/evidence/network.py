"""A WaldNet as evidence: photons go into its first layer one by one, and the rest runs when it is looked at."""

from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper

from ..errors import ModelError
from ..kernels import F64, U32, aligned, lean_kernel
from ..model.file import Model
from ..model.graph import Array, Part
from .first_layer import SUMS, split_first_layer
from .head import Head, build_head, no_head, run_head
from .rows import Rows, add_row, banded_rows

_IMAGE = "photonpipe.image"


class Accumulator(NamedTuple):
    """Photons wait in `pending` until a look, so an input that counts many between looks adds its row once."""

    rows: Rows
    head: Head
    image: F64
    sums: F64
    pending: F64
    waiting: U32
    """The inputs with anything pending, after their number."""
    log_scores: F64


@lean_kernel
def add_photons(state: Accumulator, index: np.uint32, amount: float) -> None:
    if amount > 0:
        if state.pending[index] == 0:
            state.waiting[0] += 1
            state.waiting[state.waiting[0]] = index
        state.pending[index] += amount


@lean_kernel
def catch_up(state: Accumulator) -> None:
    """Bring the image and the sums up to date."""
    for place in range(1, state.waiting[0] + 1):
        index = state.waiting[place]
        add_row(state.rows, index, state.pending[index], state.sums)
        state.image[index] += state.pending[index]
        state.pending[index] = 0
    state.waiting[0] = 0


@lean_kernel
def look(state: Accumulator, tick: int) -> bool:
    """Put the `fast` output in `log_scores`, or say that ONNX Runtime must."""
    catch_up(state)
    if tick >= len(state.head.scales):
        return False
    run_head(state.head, state.sums, tick, state.log_scores)
    return True


@lean_kernel
def clear(state: Accumulator) -> None:
    for place in range(1, state.waiting[0] + 1):
        state.pending[state.waiting[place]] = 0
    state.waiting[0] = 0
    state.image[:] = 0
    state.sums[:] = 0


class Network:
    """One trial's state in a model. `tick_exposure` is what one tick of the clock adds to the model's `exposure`."""

    def __init__(self, model: Model, tick_exposure: float) -> None:
        self._name, self.tick_exposure = model.name, tick_exposure
        try:
            self._build(model)
        except ModelError:
            raise
        except Exception as error:  # ONNX Runtime's errors have no base of their own.
            raise ModelError(f"{model.name}: ONNX Runtime cannot run this model ({error}).") from None

    def _build(self, model: Model) -> None:
        metadata = model.metadata
        height, width, channels = model.input_shape
        classes = len(metadata.labels) + metadata.has_nothing
        image = np.zeros((1, channels, height, width))
        self._exposure, self._out = np.ones(1, np.float32), np.zeros(classes, np.float32)
        arrays: dict[str, Array] = {_IMAGE: image, "exposure": self._exposure}
        bridge = [helper.make_node("Cast", [_IMAGE], ["counts"], to=TensorProto.FLOAT)]
        outputs = ["fast", "confirm"] if metadata.confirmation else ["fast"]
        # The whole graph runs first, so that the split below reads only shapes that ONNX Runtime has accepted.
        self._parts = {output: Part(model.proto, arrays, [output], bridge) for output in outputs}
        for output, part in self._parts.items():
            if part.values()[0].size != classes:
                raise ModelError(
                    f"{model.name}: its output `{output}` does not have {classes} entries, as its labels do."
                )
        rows, head, sums = banded_rows(np.zeros((image.size, 0))), no_head(), np.zeros(0)
        if first := split_first_layer(model):
            rows, sums = first.rows, aligned(np.zeros(first.shape))
            self._parts["fast"] = Part(model.proto, arrays | {SUMS: sums}, ["fast"], bridge + first.bridge())
            head = build_head(model.proto, first, classes, self.tick_exposure, metadata.knots[-1] / self.tick_exposure)
        for part in self._parts.values():
            part.bind(self._out)
            part.run()
        waiting = np.zeros(image.size + 1, np.uint32)
        self.state = Accumulator(
            rows, head, image.reshape(-1), sums.reshape(-1), np.zeros(image.size), waiting, np.zeros(classes)
        )

    def run(self, output: str, tick: int) -> None:
        """Put an output in `log_scores` through ONNX Runtime. The state must have caught up."""
        self._exposure[0] = tick * self.tick_exposure
        self._parts[output].run()
        self.state.log_scores[:] = self._out
