"""An ordinary ONNX image classifier as a graph from photon counts to calibrated log posteriors."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import TensorProto, helper, numpy_helper
from scipy.optimize import minimize
from scipy.special import expit, log_softmax

from ..errors import ModelError
from ..kernels import F32, F64
from ..model.graph import open_session
from ..sources.block import Shape
from .certifying import Track, scheduled_looks
from .data import HeldOut
from .examples import Images
from .trials import Tracer, draw_trials

_Layout = tuple[tuple[int, ...], tuple[int, ...]]
_PREFIX = "classifier/"
_CONTRASTS = (1.0, 0.3, 0.1, -0.1)
_NOTHING_LOG_ODDS = 3.0
"""Before any photon. A flat field overturns these odds with a chance of exp(-3) at most, and a scene soon does."""


@dataclass(frozen=True)
class Scaling:
    """The classifier takes `(white * brightness - mean) / std`, for a brightness from 0 to 1."""

    white: float = 1.0
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)


class _Builder:
    """Adds nodes to a graph. It uses only operators that read alike in every opset from 11 on."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph = graph

    def __call__(self, operator: str, *inputs: str | ArrayLike, name: str = "", **attributes: Any) -> str:
        name = name or f"wrap/{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(operator, list(map(self._value, inputs)), [name], **attributes))
        return name

    def _value(self, value: str | ArrayLike) -> str:
        if isinstance(value, str):
            return value
        array, name = np.asarray(value), f"wrap/constant{len(self.graph.initializer)}"
        self.graph.initializer.append(
            numpy_helper.from_array(array.astype("f4" if array.dtype.kind == "f" else "i8"), name)
        )
        return name


class Wrapper:
    """Estimates the image from the counts, and tempers the classifier's scores by how much light there was."""

    def __init__(self, classifier: onnx.ModelProto, name: str, held_out: HeldOut, scaling: Scaling) -> None:
        assert isinstance(held_out.examples, Images)
        self._name, self._held_out, self._images, self._scaling = name, held_out, held_out.examples, scaling
        weights = {tensor.name for tensor in classifier.graph.initializer}
        inputs = [value for value in classifier.graph.input if value.name not in weights]
        opset = next((each.version for each in classifier.opset_import if each.domain in ("", "ai.onnx")), 0)
        if len(inputs) != 1 or not classifier.graph.output or inputs[0].type.tensor_type.elem_type != TensorProto.FLOAT:
            raise ModelError(f"{name}: a classifier to wrap takes one float32 image, and gives its scores first.")
        channels = self._images.shape[2]
        if not {len(scaling.mean), len(scaling.std)} <= {1, channels} or min(*scaling.std, scaling.white) <= 0:
            raise ModelError(f"{name}: --mean and --std come once, or once a channel. --std and --white are above 0.")
        self._axes, self._input_shape = _layout(inputs[0], self._images.shape, name)
        try:
            classifier = classifier if opset >= 11 else onnx.version_converter.convert_version(classifier, 13)
            self._classifier = onnx.compose.add_prefix(classifier, _PREFIX)
            self._input = _PREFIX + inputs[0].name
            scores = self._clean_scores()
        except Exception as error:  # ONNX Runtime's errors have no base of their own.
            raise ModelError(f"{name}: ONNX Runtime cannot run this model on the images ({error}).") from None
        self._gives_probabilities = scores.min() >= 0 and np.allclose(scores.sum(axis=1), 1, atol=1e-3)
        self.clean_error = self._check(scores)

    def _clean_scores(self) -> F32:
        session, scaling, rows = open_session(self._classifier), self._scaling, []
        for image in self._images.images[self._held_out.fitting[:500]]:
            scaled = ((image / 255 * scaling.white - scaling.mean) / scaling.std).astype(np.float32)
            given = scaled.transpose(2, 0, 1)[None].transpose(self._axes).reshape(self._input_shape)
            rows.append(np.ravel(session.run(None, {self._input: given})[0]))
        return np.array(rows, np.float32)

    def _check(self, scores: F32) -> float:
        classes = len(self._images.class_names)
        if scores.shape[1] != classes or not np.isfinite(scores).all():
            raise ModelError(
                f"{self._name}: its first output must be {classes} finite scores, one for each class of the data, "
                f"but has {scores.shape[1]} entries. Give it the data that it was made for."
            )
        truths = self._images.labels[self._held_out.fitting[: len(scores)]]
        error = float((scores.argmax(axis=1) != truths)[truths < classes].mean())
        if error > 0.6 * (1 - 1 / classes):
            raise ModelError(
                f"{self._name}: it gets {error:.0%} of the clean images wrong. "
                "Give the scaling that it was trained with (--white, --mean, --std), and the classes in its order."
            )
        return error

    def graph(self, track: Track) -> onnx.ModelProto:
        held_out, classes = self._held_out, len(self._images.class_names)
        looks = scheduled_looks(held_out.limit_photons)[::3]
        tracer = Tracer(self._build(np.zeros(3), "scores"), "scores", self._images, looks)
        chosen = held_out.fitting[self._images.labels[held_out.fitting] < classes][:1000]
        trials = draw_trials(self._images, chosen, held_out.limit_photons, np.random.default_rng(held_out.seed))
        scores = [tracer.scores(pixels) for _, pixels in track(trials, total=len(chosen), description="Tempering")]
        return self._build(_fit_tempering(np.array(scores), self._images.labels[chosen], looks), "fast")

    def _build(self, tempering: F64, output: str) -> onnx.ModelProto:
        images, scaling, theirs = self._images, self._scaling, self._classifier.graph
        height, width, channels = images.shape
        declare = helper.make_tensor_value_info
        inputs = [declare("counts", TensorProto.FLOAT, [1, channels, height, width]), declare("exposure", 1, [1])]
        outputs = [declare(output, TensorProto.FLOAT, [1, len(images.class_names) + (output == "fast")])]
        node = _Builder(helper.make_graph([], "wrapped", inputs, outputs, theirs.initializer))

        photons = node("Max", "exposure", 1.0)
        rates = node("Mul", "counts", node("Div", self._held_out.limit_photons / images.max_ppp, photons))
        brightness = node("Clip", node("Div", node("Sub", rates, images.dark_share), 1 - images.dark_share), 0.0, 1.0)
        mean, std = (np.reshape(values, (-1, 1, 1)).astype(float) for values in (scaling.mean, scaling.std))
        scaled = node("Sub", node("Mul", brightness, scaling.white / std), mean / std)
        node("Reshape", node("Transpose", scaled, perm=self._axes), self._input_shape, name=self._input)
        node.graph.node.extend(theirs.node)
        scores = node("Reshape", node("Cast", theirs.output[0].name, to=TensorProto.FLOAT), [1, -1])
        if self._gives_probabilities:
            scores = node("Log", node("Max", scores, 1e-30))
        scores = node("LogSoftmax", scores, axis=1, name="scores")

        log_most, slope, middle = tempering.tolist()
        warmth = node("Sigmoid", node("Mul", node("Sub", node("Log", photons), middle), slope))
        classes = node("LogSoftmax", node("Mul", scores, node("Mul", warmth, math.exp(log_most))), axis=1)
        evidence = node("MatMul", node("Flatten", "counts"), self._templates())
        top = node("ReduceMax", evidence)
        shares = node("Exp", node("Sub", evidence, top))
        log_ratio = node("Add", top, node("Log", node("ReduceMean", shares)))
        joint = node("Concat", node("Add", classes, log_ratio), [[_NOTHING_LOG_ODDS]], axis=1)
        node("LogSoftmax", joint, axis=1, name="fast")
        source = self._classifier
        return helper.make_model(
            node.graph,
            opset_imports=source.opset_import,
            ir_version=max(source.ir_version, 4),
            functions=source.functions,
        )

    def _templates(self) -> F64:
        """The classifier knows no "nothing there", so that is a likelihood ratio of some scenes against a flat field.

        A photon adds log(pixels * the scene's share of light there). Faint copies also match scenes that are not here.
        """
        chosen = self._held_out.fitting[:32]
        rates = np.array([self._images.mean_counts(index[None]).transpose(2, 0, 1).ravel() for index in chosen])
        contrast = rates / rates.mean(axis=1, keepdims=True) - 1
        scenes = np.concatenate([np.maximum(1 + share * contrast, 0.01) for share in _CONTRASTS])
        return np.asarray(np.log(scenes / scenes.mean(axis=1, keepdims=True)).T)


def _layout(value: onnx.ValueInfoProto, shape: Shape, name: str) -> _Layout:
    """How to transpose, and then reshape, a (1, C, H, W) image for this input."""
    height, width, channels = shape
    dims = [axis.dim_value for axis in value.type.tensor_type.shape.dim]
    first, last = (0, 1, 2, 3), (0, 2, 3, 1)
    layouts: list[_Layout] = [(first, (1, channels, height, width)), (last, (1, height, width, channels))]
    if channels == 1:  # A flat colour image could be in either order.
        layouts += [(first, (1, height, width)), (first, (1, height * width))]
    for axes, sizes in layouts:
        if len(dims) == len(sizes) and all(dim <= 0 or dim == size for dim, size in zip(dims, sizes, strict=True)):
            return axes, sizes
    raise ModelError(
        f"{name}: it takes {[dim or 'any' for dim in dims]}, but the images are {height}x{width} with {channels} "
        "channels. Give images of its size, and export it for a batch of one or of any size."
    )


def _fit_tempering(scores: F32, truths: np.ndarray[Any, Any], looks: F64) -> F64:
    """The likeliest a, b, c for posteriors of softmax(scores * exp(a) * sigmoid(b * (log photons - c)))."""

    def loss(parameters: F64) -> float:
        log_most, slope, middle = parameters
        warmth = np.exp(log_most) * expit(slope * (np.log(looks) - middle))
        return -float(log_softmax(scores * warmth[:, None], axis=2)[np.arange(len(truths)), :, truths].mean())

    return np.asarray(minimize(loss, [0, 1, np.log(looks[0])], bounds=[(-8, 4), (0, 4), (0, 20)]).x)
