from pathlib import Path

import msgspec
import numpy as np
import onnx
import pytest
from onnx import helper
from support import graphs
from support.fuzz_metadata import fuzz

from photonpipe import Classifier
from photonpipe.errors import ModelError
from photonpipe.limits import MAX_MODEL_BYTES
from photonpipe.model.file import load_model, model_path
from photonpipe.model.metadata import Confirmation


def test_a_version_1_model_opens_whole():
    model = load_model(Path(__file__).with_name("model_v1.onnx"))
    confirmation = Confirmation(margin=1, min_wait=3, growth=1.5, max_wait=20)
    assert model.metadata == graphs.metadata(confirmation=confirmation, fixed=((10.0, 0.5),), notes={"data": "random"})
    decision = Classifier(model).push(np.ones((20, 6, 5), bool))
    counts = np.full((6, 5), decision.frames)
    assert decision.label == graphs.stock_runtime(model)(counts, counts.sum(), "confirm").argmax()


@pytest.mark.parametrize("name", ["mnist", "mnist-fast", "cifar10"])
def test_shipped_models_are_small_and_valid(name):
    assert model_path(name).stat().st_size < 3_000_000
    onnx.checker.check_model(load_model(name).proto)


def with_metadata(text):
    proto = graphs.graph()
    helper.set_model_props(proto, {"photonpipe": text} if text else {})
    return proto.SerializeToString()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not an ONNX model"),
        (b"\x89HDF\r\n\x1a\n" * 9, "not an ONNX model"),
        (graphs.graph().SerializeToString()[:-500], "not an ONNX model"),
        (with_metadata(None), "photonpipe wrap"),
        (with_metadata('{"version": 2}'), "format version 2"),
        (with_metadata('{"version": 1}'), "damaged"),
        (with_metadata(msgspec.json.encode(graphs.metadata(labels=("a", "b"))).decode()), "2 entries"),
        (graphs.graph(graphs.DENSE.replace("Relu", "Unheard")).SerializeToString(), "cannot run"),
        (graphs.graph(weights=graphs.dense_weights((3, 3))).SerializeToString(), "cannot run"),
        (graphs.graph(weights=graphs.dense_weights((3, 3)), shape=(5000, 5000, 1)).SerializeToString(), "fixed size"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_model_is_named(tmp_path, data, message):
    (tmp_path / "model.onnx").write_bytes(data)
    with pytest.raises(ModelError, match=f"model.onnx: .*{message}"):
        Classifier(tmp_path / "model.onnx")


def test_a_model_cannot_name_another_file(tmp_path):
    onnx.save(graphs.graph(), tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    with pytest.raises(ModelError, match="other files"):
        Classifier(tmp_path / "model.onnx")


def test_a_model_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "model.onnx").open("wb") as file:
        file.truncate(MAX_MODEL_BYTES + 1)
    with pytest.raises(ModelError, match="at most 512 MiB"):
        Classifier(tmp_path / "model.onnx")


def test_mangled_metadata_is_refused_or_usable():
    assert 50 < fuzz(2000, seed=0) < 1500
