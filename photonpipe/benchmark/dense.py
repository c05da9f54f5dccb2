"""The dense baseline, which is what a user would write today: add each frame to an image, and run a LeNet on it."""

import numpy as np
import onnx
from onnx import numpy_helper, parser

from ..kernels import Bools
from ..model.graph import Part

_LENET = """
<ir_version: 8, opset_import: ["": 17]>
lenet (float[1, 1, 28, 28] counts) => (float[1, 10] fast) {
    conv1 = Conv(counts, w1, b1)
    pool1 = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(conv1)
    conv2 = Conv(pool1, w2, b2)
    pool2 = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(conv2)
    flat = Flatten(pool2)
    dense = Gemm<transB = 1>(flat, w3, b3)
    hidden = Relu(dense)
    scores = Gemm<transB = 1>(hidden, w4, b4)
    fast = LogSoftmax(scores)
}
"""
_WEIGHT_SHAPES = (20, 1, 5, 5), (50, 20, 5, 5), (500, 800), (10, 500)


def lenet() -> onnx.ModelProto:
    """Chen and Perona's LeNet, its batch norms folded in. The weights are random, as only its time counts."""
    model, random = parser.parse_model(_LENET), np.random.default_rng(0)
    for layer, shape in enumerate(_WEIGHT_SHAPES, 1):
        for name, size in (f"w{layer}", shape), (f"b{layer}", shape[:1]):
            model.graph.initializer.append(numpy_helper.from_array(random.normal(0, 0.05, size).astype("f4"), name))
    return model


class DenseBaseline:
    """One thread, and bound buffers."""

    def __init__(self) -> None:
        self.image = np.zeros((28, 28), np.float32)
        self.network = Part(lenet(), {"counts": self.image[None, None]}, ["fast"])
        self.network.bind(np.zeros(10, np.float32))

    def push(self, frames: Bools) -> None:
        image, look = self.image, self.network.run
        image[:] = 0
        for frame in frames:
            image += frame
            look()
