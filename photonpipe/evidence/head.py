"""The rest of a network as a numba kernel, where that is a small chain of dense layers.

Whatever scales and shifts a layer depends on the exposure alone, so it is looked up by the clock's tick.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto

from ..kernels import F32, F64, I64, aligned, lean_kernel
from ..model.graph import Array, Part, attributes, dense_layer, depends_on, nodes_behind
from ..simd import LANES, add_lanes, multiply_add, store_lanes, zero_lanes
from .first_layer import FirstLayer

_MAX_WEIGHTS = 1 << 18
_MAX_TICKS = 4096
_MAX_TABLE_FLOATS = 1 << 22


class Head(NamedTuple):
    """The layers lie side by side in `values`, each padded to whole lanes. With no ticks, there is no head."""

    bounds: I64
    floors: F32
    """0 for a layer with a ReLU, and otherwise minus infinity."""
    matrices: F32
    """The weights into each layer after the first, by (lanes of outputs, input, output)."""
    scales: F32
    shifts: F32
    """(ticks, values)"""
    values: F32


@lean_kernel
def _multiply(head: Head, weight: int, inputs: int, outputs: int, end: int) -> int:
    """values[outputs:end] = values[inputs:outputs] @ the matrix at `weight`. Gives where the next matrix is."""
    matrices, values = head.matrices, head.values
    for output in range(outputs, end, LANES):
        # Four totals, so that a multiply-add need not wait for the one before.
        a = b = c = d = zero_lanes()
        for quad in range(np.uint64(inputs // 4), np.uint64(outputs // 4)):
            index = np.uint64(4) * np.uint64(quad)
            a = multiply_add(matrices, weight, values[index], a)
            b = multiply_add(matrices, weight + LANES, values[index + np.uint64(1)], b)
            c = multiply_add(matrices, weight + 2 * LANES, values[index + np.uint64(2)], c)
            d = multiply_add(matrices, weight + 3 * LANES, values[index + np.uint64(3)], d)
            weight += 4 * LANES
        store_lanes(values, output, add_lanes(add_lanes(a, b), add_lanes(c, d)))
    return weight


@lean_kernel
def run_head(head: Head, sums: F64, tick: int, log_scores: F64) -> None:
    """Each layer is max(scale[tick] * x + shift[tick], floor), where x is the sums or the last layer times a matrix."""
    values, scales, shifts, weight = head.values, head.scales[tick], head.shifts[tick], 0
    for unit in range(len(sums)):
        values[unit] = sums[unit]
    for layer in range(len(head.floors)):
        start, end, floor = head.bounds[layer], head.bounds[layer + 1], head.floors[layer]
        if layer:
            weight = _multiply(head, weight, head.bounds[layer - 1], start, end)
        for unit in range(np.uint64(start), np.uint64(end)):
            value = scales[unit] * values[unit] + shifts[unit]
            values[unit] = value if value > floor else floor
    for index in range(len(log_scores)):
        log_scores[index] = values[head.bounds[-2] + index]


@dataclass
class _Layer:
    matrix: Array | None
    bias: Array
    steps: list[tuple[str, str]] = field(default_factory=list)
    """The operator and the other operand of each step after the bias."""
    has_relu: bool = False


def _chain(proto: ModelProto, first: FirstLayer) -> list[_Layer] | None:
    nodes = nodes_behind(proto.graph.node, ["fast"], [first.output])
    layers, value = [_Layer(None, first.bias)], first.output
    while value != "fast":
        readers = [node for node in nodes if value in node.input]
        if len(readers) != 1 or not _extend(layers, proto, readers[0], value):
            return None
        value = readers[0].output[0]
    return layers


def _extend(layers: list[_Layer], proto: ModelProto, node: NodeProto, value: str) -> bool:
    others = [name for name in node.input if name and name != value]
    leads = node.input[0] == value
    if any(depends_on(proto, other, "counts") for other in others):
        return False
    if node.op_type == "Relu":
        layers[-1].has_relu = True
    elif node.op_type in ("Add", "Mul") or (node.op_type in ("Sub", "Div") and leads):
        layers[-1].steps += [(node.op_type, other) for other in others]
        return len(others) == 1 and not layers[-1].has_relu
    elif leads and (dense := dense_layer(proto, node)):
        layers.append(_Layer(*dense))
    elif node.op_type == "LogSoftmax":  # The stopping rule needs no normalised scores.
        return node.output[0] == "fast" and attributes(node).get("axis", -1) in (1, -1)
    else:
        return node.op_type == "Identity"
    return True


def _operands(proto: ModelProto, names: list[str], exposures: Array) -> dict[str, Array]:
    """The (exposures, units) values of the graph that no count affects."""
    exposure = np.ones(1, np.float32)
    tables = {}
    varying = [name for name in names if depends_on(proto, name, "exposure")]
    for group, moments in (varying, exposures), ([name for name in names if name not in varying], exposures[:1]):
        if group:
            part, rows = Part(proto, {"exposure": exposure}, group), []
            for exposure[0] in moments:
                rows.append(part.values())
            for name, column in zip(group, zip(*rows, strict=True), strict=True):
                tables[name] = np.reshape(column, (len(moments), -1))
    return tables


def no_head() -> Head:
    empty = np.zeros(0, np.float32)
    return Head(np.zeros(1, np.int64), empty, empty, empty.reshape(0, 0), empty.reshape(0, 0), empty)


def build_head(proto: ModelProto, first: FirstLayer, classes: int, tick_exposure: float, last_tick: float) -> Head:
    """A head for the early ticks, where nearly all looks fall, or none if the network is no small dense chain."""
    layers = _chain(proto, first) if len(first.shape) == 2 else None
    if not layers or len(layers[-1].bias) != classes:
        return no_head()
    widths = [-(-len(layer.bias) // LANES) * LANES for layer in layers]
    if np.dot(widths[:-1], widths[1:]) > _MAX_WEIGHTS:
        return no_head()
    bounds = np.cumsum([0, *widths])
    ticks = int(min(last_tick + 1, _MAX_TICKS, _MAX_TABLE_FLOATS // bounds[-1]))
    names = sorted({name for layer in layers for _, name in layer.steps})
    operands = _operands(proto, names, tick_exposure * np.arange(max(ticks, 1)))
    scales, shifts = (aligned(np.zeros((max(ticks, 1), bounds[-1]), np.float32)) for _ in range(2))
    matrices = [np.zeros(0)]
    for index, layer in enumerate(layers):
        units = slice(bounds[index], bounds[index] + len(layer.bias))
        if any(operands[name].shape[1] not in (1, len(layer.bias)) for _, name in layer.steps):
            return no_head()
        _fold(layer, operands, scales[:, units], shifts[:, units])
        if layer.matrix is not None:
            padded = np.zeros((widths[index - 1], widths[index]))
            padded[: len(layer.matrix), : len(layer.bias)] = layer.matrix
            matrices.append(padded.reshape(len(padded), -1, LANES).transpose(1, 0, 2).ravel())
    floors = np.array([0 if layer.has_relu else -np.inf for layer in layers], np.float32)
    values = aligned(np.zeros(bounds[-1], np.float32))
    return Head(bounds, floors, aligned(np.concatenate(matrices, dtype=np.float32)), scales, shifts, values)


def _fold(layer: _Layer, operands: dict[str, Array], scale: F32, shift: F32) -> None:
    """Any series of steps is one scale and one shift."""
    scale[:], shift[:] = 1, layer.bias
    with np.errstate(all="ignore"):  # A model may divide by the exposure, which is 0 at a tick that is never looked at.
        for operator, name in layer.steps:
            apply = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}[operator]
            for table in (shift,) if operator in ("Add", "Sub") else (scale, shift):
                apply(table, operands[name], out=table)
