import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser
from scipy.stats import binom
from support.shapes import command, shapes

import photonpipe
from photonpipe.errors import ModelError


def save_classifier(path, dims, *, last="Identity", white=1.0, mean=0.0, colour=False, order=(0, 1, 2), opset=13):
    """Answers with the class whose mean image is nearest."""
    images, labels = shapes(90, colour=colour, seed=5)
    images = images.transpose(0, 3, 1, 2) if dims.startswith("N, 3") else images
    centres = np.array([(images[labels == label] / 255 * white - mean).mean(axis=0).ravel() for label in order])
    model = parser.parse_model(f"""
        <ir_version: 7, opset_import: ["": {opset}]>
        nearest (float[{dims}] image) => (float[N, {len(order)}] out) {{
            flat = Flatten(image)
            scores = Gemm(flat, weights, bias)
            out = {last}(scores)
        }}""")
    for name, value in ("weights", centres.T), ("bias", -(centres**2).sum(axis=1) / 2):
        model.graph.initializer.append(numpy_helper.from_array((value / white**2).astype("f4"), name))
    onnx.save(model, path)


def wrap_arguments(folder, *, colour=False):
    images, labels = shapes(240, colour=colour)
    np.savez(folder / "data.npz", images=images, labels=labels)
    files = folder / "theirs.onnx", "--data", folder / "data.npz", "--out", folder / "model.onnx"
    return "wrap", *files, "--max-ppp", 10, "--error", 0.05


def answers(model, images, trials):
    with photonpipe.open("emulator", scenes=images, ppp_per_frame=0.02) as source:
        return np.array([decision.label for decision in photonpipe.run(source, model, trials=trials)])


def check_promise(model, *, colour=False):
    images, labels = shapes(300, colour=colour, seed=1)
    assert binom.sf((answers(model, images, 300) != labels).sum() - 1, 300, 0.05) > 0.05
    assert answers(model, np.full_like(images[:1], 255), 100).tolist().count(None) >= 91


def test_wrapping_needs_no_torch(tmp_path):
    save_classifier(tmp_path / "theirs.onnx", "N, 1, 10, 12")
    arguments = [sys.executable, "-X", "importtime", "-m", "photonpipe", *map(str, wrap_arguments(tmp_path))]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True, timeout=170)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "onnxruntime" in imported
    assert "torch" not in imported
    check_promise(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("dims", "made", "options"),
    [
        ("1, 120", {"last": "Softmax", "opset": 9}, []),
        ("N, 10, 12, 3", {"colour": True, "white": 255.0}, ["--white", 255]),
        ("N, 3, 10, 12", {"colour": True, "mean": 0.5, "last": "LogSoftmax"}, ["--mean", 0.5]),
    ],
)
def test_the_usual_layouts_and_outputs_are_wrapped(dims, made, options, tmp_path):
    save_classifier(tmp_path / "theirs.onnx", dims, **made)
    command(*wrap_arguments(tmp_path, colour="colour" in made), *options)
    check_promise(tmp_path / "model.onnx", colour="colour" in made)


@pytest.mark.parametrize(
    ("dims", "made", "options", "cause"),
    [
        ("N, 1, 28, 28", {}, [], "the images are 10x12"),
        ("N, 120", {"order": (0, 1)}, [], "must be 3 finite scores"),
        ("N, 120", {"order": (1, 2, 0)}, [], "of the clean images wrong"),
        ("N, 120", {}, ["--std", 0], "--std and --white are above 0"),
        ("N, 120", {}, ["--mean", "nan"], "finite"),
    ],
)
def test_a_classifier_that_does_not_fit_the_data_is_refused(dims, made, options, cause, tmp_path):
    save_classifier(tmp_path / "theirs.onnx", dims, **made)
    with pytest.raises(ModelError, match=cause):
        command(*wrap_arguments(tmp_path), *options)
    assert not (tmp_path / "model.onnx").exists()
