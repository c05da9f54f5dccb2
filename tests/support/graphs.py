"""Small models with random weights, and stock ONNX Runtime to say what they compute."""

import msgspec
import numpy as np
import onnxruntime
from onnx import helper, numpy_helper, parser

from photonpipe.model.file import parse_model
from photonpipe.model.metadata import METADATA_KEY, Metadata, Thresholds

CLASSES = 4

DENSE = """
    flat = Flatten(counts)
    sums = Gemm<transB = 1>(flat, w1, b1)
    padded = Add(exposure, one)
    root = Sqrt(padded)
    scaled = Div(sums, root)
    hidden = Relu(scaled)
    scores = Gemm(hidden, w2, b2)
    fast = LogSoftmax(scores)
"""
CONFIRMER = """
    flat2 = Flatten(counts)
    scores2 = MatMul(flat2, w3)
    confirm = LogSoftmax(scores2)
"""


def dense_weights(shape):
    inputs = int(np.prod(shape))
    return {"w1": (21, inputs), "b1": (21,), "w2": (21, CLASSES), "b2": (CLASSES,), "w3": (inputs, CLASSES)}


def thresholds(*log_odds, error_bound=0.05, error=0.04, mean_exposure=30.0):
    return Thresholds(log_odds=log_odds, error=error, mean_exposure=mean_exposure, error_bound=error_bound)


def metadata(**changes):
    fields = {
        "labels": tuple("abcd"),
        "has_nothing": False,
        "clock": "photons",
        "knots": (3.0, 30.0, 300.0),
        "family": (thresholds(4.0, 2.5, 0.5),),
        "default_error": 0.05,
        "frame_limit": 2000,
    }
    return Metadata(**fields | changes)


def graph(body=DENSE, weights=None, shape=(6, 5, 1), spread=0.5, **changes):
    """`weights` gives each one's shape. The other options change the metadata."""
    height, width, channels = shape
    outputs = ", ".join(f"float[1, {CLASSES}] {name}" for name in ("fast", "confirm") if f"{name} =" in body)
    proto = parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 17]>
        net (float[1, {channels}, {height}, {width}] counts, float[1] exposure) => ({outputs})
        <float[1] one = {{1}}> {{ {body} }}"""
    )
    random = np.random.default_rng(0)
    for name, size in (weights or dense_weights(shape)).items():
        proto.graph.initializer.append(numpy_helper.from_array(random.normal(0, spread, size).astype("f4"), name))
    helper.set_model_props(proto, {METADATA_KEY: msgspec.json.encode(metadata(**changes)).decode()})
    return proto


def model(*arguments, **options):
    return parse_model(graph(*arguments, **options).SerializeToString(), "test model")


def stock_runtime(model):
    """(counts as (H, W[, C]), exposure, output) -> log posteriors, from the whole file and nothing of ours."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(model.proto.SerializeToString(), options)

    def run(counts, exposure, output="fast"):
        planes = np.atleast_3d(counts).transpose(2, 0, 1)[None].astype("f4")
        return session.run([output], {"counts": planes, "exposure": np.array([exposure], "f4")})[0][0]

    return run
