"""Splitting a network at its first linear layer, which then becomes one row of weights an input."""

import math
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from ..model.file import Model
from ..model.graph import Array, Part, attributes, constant, dense_layer, nodes_behind
from .rows import Rows, banded_rows

SUMS = "photonpipe.sums"
_RESHAPES = ("Reshape", "Flatten", "Identity")
_MAX_RUNS = 1 << 24


@dataclass(frozen=True)
class FirstLayer:
    """The graph's value `output` is the rows' sums plus `bias`. A convolution's sums have their channels last."""

    rows: Rows
    shape: tuple[int, ...]
    bias: Array
    output: str

    def bridge(self) -> list[NodeProto]:
        """Nodes that make `output` from the sums."""
        cast, bias, biased = (f"photonpipe.{name}" for name in ("cast", "bias", "biased"))
        return [
            helper.make_node("Cast", [SUMS], [cast], to=TensorProto.FLOAT),
            helper.make_node("Constant", [], [bias], value=numpy_helper.from_array(self.bias.astype(np.float32))),
            helper.make_node("Add", [cast, bias], [biased]),
            helper.make_node(
                "Transpose", [biased], [self.output], perm=[0, 3, 1, 2] if len(self.shape) == 4 else [0, 1]
            ),
        ]


def split_first_layer(model: Model) -> FirstLayer | None:
    """None if the counts meet anything but a change of shape before their first Gemm, MatMul or plain Conv."""
    nodes = nodes_behind(model.proto.graph.node, ["fast"])
    height, width, channels = model.input_shape
    reshaped = {"counts"}
    for node in nodes:
        if not node.input or node.input[0] not in reshaped:
            continue
        if node.op_type in _RESHAPES:
            reshaped.add(node.output[0])
        elif node.op_type == "Conv" and node.input[0] == "counts":
            return _convolution(model, node)
        elif layer := dense_layer(model.proto, node):
            matrix, bias = layer
            counts = {"counts": np.zeros((1, channels, height, width), np.float32), "exposure": np.ones(1, np.float32)}
            if Part(model.proto, counts, [node.input[0]]).values()[0].shape == (1, len(matrix)):
                return FirstLayer(banded_rows(matrix), (1, matrix.shape[1]), bias, node.output[0])
    return None


def _reach(size: int, taps: int, stride: int, dilation: int, pads: list[int]) -> tuple[Array, int]:
    """Along one axis, the output that each (input, tap) feeds or -1, and how many outputs there are."""
    outputs = (size + sum(pads) - dilation * (taps - 1) - 1) // stride + 1
    output, between = np.divmod(np.arange(size)[:, None] + pads[0] - dilation * np.arange(taps), stride)
    return np.where((between == 0) & (output >= 0) & (output < outputs), output, -1), outputs


def _convolution(model: Model, node: NodeProto) -> FirstLayer | None:
    options, weights = attributes(node), constant(model.proto, node.input[1])
    if weights is None or options.get("group", 1) != 1 or options.get("auto_pad", b"VALID").startswith(b"SAME"):
        return None
    filters, channels, *taps = weights.shape
    bias = constant(model.proto, node.input[2]) if any(node.input[2:]) else np.zeros(filters)
    if bias is None or math.prod([*model.input_shape, *taps]) > _MAX_RUNS:
        return None
    strides, dilations = options.get("strides", [1, 1]), options.get("dilations", [1, 1])
    pads = options.get("pads", [0] * 4)
    (rows, height), (columns, width) = (
        _reach(model.input_shape[axis], taps[axis], strides[axis], dilations[axis], pads[axis::2]) for axis in (0, 1)
    )
    # With the taps of a kernel row reversed, one input feeds neighbouring outputs from neighbouring weights.
    rows, columns = rows[None, :, None, :, None], columns[None, None, :, None, ::-1]
    tap = np.arange(weights[0].size).reshape(channels, 1, 1, *taps)
    source = np.arange(math.prod(model.input_shape)).reshape(channels, *model.input_shape[:2], 1, 1)
    grids = np.broadcast_arrays((rows >= 0) & (columns >= 0), source, rows * width + columns, tap)
    source, place, tap = (grid[grids[0]] for grid in grids[1:])
    continues = (np.diff(source, prepend=-1) == 0) & (np.diff(place, prepend=-1) == 1) & (np.diff(tap, prepend=-1) == 1)
    first = np.flatnonzero(~continues)
    runs = filters * np.stack([place[first], tap[first], np.diff(first, append=len(tap))], axis=1)
    starts = np.searchsorted(source[first], np.arange(math.prod(model.input_shape) + 1))
    shared = np.array(weights[..., ::-1].transpose(1, 2, 3, 0), np.float32, order="C").ravel()
    layer_rows = Rows(starts.astype(np.uint32), runs.astype(np.uint32), shared)
    return FirstLayer(layer_rows, (1, height, width, filters), bias, node.output[0])
