"""Reading a model's graph, and running any part of it in ONNX Runtime."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

Array = NDArray[Any]

# The package's own setting came too late if the user's program imported ONNX Runtime first.
onnxruntime.disable_telemetry_events()


def attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def _reads(node: NodeProto) -> list[str]:
    """The branches and bodies of a node may read values from around it."""
    inner = [name for attribute in node.attribute for child in attribute.g.node for name in _reads(child)]
    return [name for name in node.input if name] + inner


def nodes_behind(nodes: Sequence[NodeProto], outputs: Collection[str], given: Collection[str] = ()) -> list[NodeProto]:
    """The nodes, in order, that compute `outputs` once the values `given` are known."""
    wanted, needed = set(outputs).difference(given), []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            needed.append(node)
            wanted.update(set(_reads(node)).difference(given))
    return needed[::-1]


def depends_on(proto: onnx.ModelProto, value: str, source: str) -> bool:
    return value == source or any(source in _reads(node) for node in nodes_behind(proto.graph.node, [value]))


def open_session(proto: onnx.ModelProto) -> Any:
    """One thread: by default a thread spins on every core, and starves the sensor's process."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])


class Part:
    """The part of a graph that leads from some arrays to some values. It reads the arrays anew at each call.

    `bridge` holds nodes that compute values of the graph from the arrays, in place of the graph's own nodes.
    """

    def __init__(
        self,
        proto: onnx.ModelProto,
        arrays: Mapping[str, Array],
        outputs: Sequence[str],
        bridge: Sequence[NodeProto] = (),
    ) -> None:
        bridged = {name for node in bridge for name in node.output}
        own = [node for node in proto.graph.node if not bridged.intersection(node.output)]
        nodes = nodes_behind([*bridge, *own], outputs, arrays)
        read = {name for node in nodes for name in _reads(node)}.union(outputs)
        self._arrays = {name: array for name, array in arrays.items() if name in read}
        graph = helper.make_graph(
            nodes,
            "part",
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
                for name, array in self._arrays.items()
            ],
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
            [tensor for tensor in proto.graph.initializer if tensor.name in read],
        )
        self._session = open_session(
            helper.make_model(
                graph, opset_imports=proto.opset_import, ir_version=proto.ir_version, functions=proto.functions
            )
        )
        self._outputs = list(outputs)

    def values(self) -> list[Array]:
        return list(self._session.run(self._outputs, self._arrays))

    def bind(self, out: NDArray[np.float32]) -> None:
        """Make `run` write the only output into `out`. With all buffers bound, a call copies and allocates nothing."""
        self._binding = self._session.io_binding()
        for name, array in self._arrays.items():
            self._binding.bind_input(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
        self._binding.bind_output(self._outputs[0], "cpu", 0, np.float32, self.values()[0].shape, out.ctypes.data)
        self._out = out

    def run(self) -> None:
        self._session.run_with_iobinding(self._binding)


def constant(proto: onnx.ModelProto, value: str) -> Array | None:
    """A value that no input affects, or None."""
    for tensor in proto.graph.initializer:
        if tensor.name == value:
            return numpy_helper.to_array(tensor)
    if depends_on(proto, value, "counts") or depends_on(proto, value, "exposure"):
        return None
    return Part(proto, {}, [value]).values()[0]


def dense_layer(proto: onnx.ModelProto, node: NodeProto) -> tuple[Array, Array] | None:
    """The (inputs, outputs) matrix and the bias, if the node is `x @ matrix + bias` of its first input."""
    if node.op_type not in ("Gemm", "MatMul"):
        return None
    options = attributes(node)
    matrix = constant(proto, node.input[1])
    bias = constant(proto, node.input[2]) if any(node.input[2:]) else np.zeros(1)
    if matrix is None or bias is None or matrix.ndim != 2 or options.get("transA"):
        return None
    matrix = options.get("alpha", 1.0) * (matrix.T if options.get("transB") else matrix)
    if bias.size not in (1, matrix.shape[1]):
        return None
    return matrix, options.get("beta", 1.0) * np.broadcast_to(bias.ravel(), matrix.shape[1])
