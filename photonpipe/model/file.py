"""Opening a model: one ONNX file, checked before anything runs it."""

import hashlib
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message

from ..errors import ModelError
from ..limits import MAX_MODEL_BYTES, MAX_PIXELS
from ..sources.block import Shape
from .metadata import METADATA_KEY, Metadata, parse_metadata

_SHIPPED = Path(__file__).parent / "shipped"


@dataclass(frozen=True)
class Model:
    name: str
    sha256: str
    input_shape: Shape
    proto: onnx.ModelProto = field(repr=False)
    metadata: Metadata = field(repr=False)


def model_path(model: str | os.PathLike[str]) -> Path:
    """Where a shipped model's name, or a path, leads."""
    shipped = {path.stem: path for path in sorted(_SHIPPED.glob("*.onnx"))}
    path = shipped.get(model, Path(model)) if isinstance(model, str) else Path(model)
    if not path.is_file():
        raise ModelError(f"{model}: there is no such model file. The shipped models are {', '.join(shipped)}.")
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise ModelError(f"{model}: a model may have at most {MAX_MODEL_BYTES >> 20} MiB.")
    return path


def load_model(model: str | os.PathLike[str]) -> Model:
    return parse_model(model_path(model).read_bytes(), os.fspath(model))


def parse_onnx(data: bytes, name: str) -> onnx.ModelProto:
    """Any ONNX model that stands alone. One with outside weights could name any file, and would escape its hash."""
    try:
        proto = onnx.load_model_from_string(data)
    except DecodeError:
        proto = onnx.ModelProto()
    if not proto.graph.node:
        raise ModelError(f"{name}: this is not an ONNX model. Make one with `photonpipe train`.")
    if any(tensor.data_location == tensor.EXTERNAL or tensor.external_data for tensor in _tensors(proto)):
        raise ModelError(f"{name}: its weights lie in other files. Save it as one file, with no external data.")
    return proto


def _tensors(message: Any) -> Iterator[onnx.TensorProto]:
    """Tensors hide in attributes, subgraphs and functions too."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for descriptor, value in message.ListFields():
        if descriptor.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                yield from _tensors(child)


def parse_model(data: bytes, name: str) -> Model:
    proto = parse_onnx(data, name)
    texts = {entry.key: entry.value for entry in proto.metadata_props}
    if METADATA_KEY not in texts:
        raise ModelError(f"{name}: this ONNX model has no thresholds. Give it some with `photonpipe wrap`.")
    metadata = parse_metadata(texts[METADATA_KEY], name)
    inputs = {value.name: value.type.tensor_type.shape.dim for value in proto.graph.input}
    outputs = {"fast", "confirm"} if metadata.confirmation else {"fast"}
    if len(inputs.get("counts", ())) != 4 or not outputs <= {value.name for value in proto.graph.output}:
        raise ModelError(f"{name}: a model takes `counts` as (1, C, H, W), and gives {' and '.join(sorted(outputs))}.")
    channels, height, width = (int(axis.dim_value) for axis in inputs["counts"][1:])
    shape = height, width, channels
    if min(shape) < 1 or math.prod(shape) > MAX_PIXELS:
        raise ModelError(f"{name}: a model takes a fixed size of 1 to {MAX_PIXELS:,} inputs, not {shape}.")
    return Model(name, hashlib.sha256(data).hexdigest(), shape, proto, metadata)
