"""Networks through `push`, beside dense ONNX Runtime and OpenVINO (`pip install --no-deps openvino`)."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from measure import Row, best_time

import photonpipe
from photonpipe import Classifier, Mapping
from photonpipe.benchmark.cost import BLOCK_FRAMES, dense_trials, in_blocks, measure_cost, push_all
from photonpipe.benchmark.dense import DenseBaseline, lenet
from photonpipe.kernels import Bools
from photonpipe.model.graph import Part
from photonpipe.sources.block import Block
from photonpipe.sources.events import dense_events

THESIS_LENET = Path(__file__).with_name("thesis_lenet.onnx")
REFERENCE_PPP = 0.0025
MEAN_BRIGHTNESS = 0.155
DENSE = "dense ONNX Runtime"


def emulated_trials(classifier: Classifier, trials: int, **options: object) -> list[Bools]:
    with photonpipe.open("emulator", **options) as source:
        return dense_trials(source, classifier, trials)


def batched_frame_time(frames: Bools) -> float:
    """A look at every frame, but a block of them in one call."""
    images = np.zeros((BLOCK_FRAMES, 1, 28, 28), np.float32)
    network = Part(lenet(), {"counts": images}, ["fast"])
    network.bind(np.zeros((BLOCK_FRAMES, 10), np.float32))

    def work() -> None:
        for block in frames.reshape(-1, BLOCK_FRAMES, 1, 28, 28):
            np.cumsum(block, axis=0, out=images)
            network.run()

    return best_time(work) / len(frames)


def openvino_frame_time(frames: Bools) -> float | None:
    try:
        import openvino
    except ImportError:
        print("OpenVINO is not installed, so its row is left out.", file=sys.stderr)
        return None
    core, image = openvino.Core(), np.zeros((1, 1, 28, 28), np.float32)
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(core.read_model(lenet().SerializeToString()), "CPU", settings).create_infer_request()
    request.set_input_tensor(openvino.Tensor(image, shared_memory=True))

    def work() -> None:
        for frame in frames:
            np.add(image, frame, out=image)
            request.infer(share_outputs=True)

    return best_time(work) / len(frames)


def reference_rows() -> Iterator[Row]:
    for name, model in ("`mnist-fast`", "mnist-fast"), ("`mnist`", "mnist"), ("The thesis's LeNet", THESIS_LENET):
        classifier = Classifier(model)
        trials = emulated_trials(classifier, 500)
        cost, feature = measure_cost(classifier, trials), f"{name}, blocks of {BLOCK_FRAMES}"
        yield Row(feature, "frame", cost.blocks_s, DENSE, cost.dense_s)
        yield Row(f"{name}, single frames", "frame", cost.single_frames_s, DENSE, cost.dense_s)
        if model == "mnist":
            frames = np.concatenate(trials)[:2000]
            yield Row(feature, "frame", cost.blocks_s, f"{DENSE}, batched", batched_frame_time(frames))
            if openvino_s := openvino_frame_time(frames):
                yield Row(feature, "frame", cost.blocks_s, "dense OpenVINO", openvino_s)


def at_one_percent(model: str | Path) -> Classifier:
    """With the laxest thresholds that erred 1% or less on the held-out trials."""
    classifier = Classifier(model, time_cost=0)
    classifier.retune([member for member in classifier.model.metadata.family if member.error <= 0.01][-1])
    return classifier


def fifty_look_row() -> Row:
    """The baseline looks until the thesis's own test stops, and sums the frames between two looks in one call."""
    thesis, ours, baseline = at_one_percent(THESIS_LENET), at_one_percent("mnist"), DenseBaseline()
    look_frames = np.ceil(np.array(thesis.model.metadata.looks) / REFERENCE_PPP - 1e-9).astype(int)
    pieces = []
    for frames in emulated_trials(thesis, 500):
        used = push_all(thesis, [[frames]])
        pieces.append(np.split(frames[:used], look_frames[look_frames < used]))

    def look() -> None:
        for trial in pieces:
            baseline.image[:] = 0
            for piece in trial:
                baseline.image += piece.view(np.uint8).sum(axis=0, dtype=np.uint16)
                baseline.network.run()

    blocks = in_blocks(emulated_trials(ours, 500))
    ours_s = best_time(lambda: push_all(ours, blocks))
    return Row("`mnist` at 1% error", "decision", ours_s / 500, "50 looks, at 1% error", best_time(look) / 500)


def own_network_row(name: str, classifier: Classifier, **options: object) -> Row:
    """Beside the same file in ONNX Runtime at every frame."""
    trials = emulated_trials(classifier, 30, **options)
    height, width, channels = classifier.input_shape
    image, frames = np.zeros((1, channels, height, width), np.float32), np.concatenate(trials)[:300]
    output = classifier.model.proto.graph.output[-1].name
    network = Part(classifier.model.proto, {"counts": image, "exposure": np.full(1, 99, np.float32)}, [output])
    network.bind(network.values()[0].ravel())

    def dense() -> None:
        for frame in frames.reshape(-1, height, width, channels):
            np.add(image, frame.transpose(2, 0, 1), out=image)
            network.run()

    blocks = in_blocks(trials)
    ours_s = best_time(lambda: push_all(classifier, blocks)) / push_all(classifier, blocks)
    return Row(f"{name}, blocks of {BLOCK_FRAMES}", "frame", ours_s, "the same network, dense", best_time(dense) / 300)


def other_model_rows() -> Iterator[Row]:
    random = np.random.default_rng(0)
    colours = random.integers(0, 256, (30, 4, 4, 3), np.uint8).repeat(8, axis=1).repeat(8, axis=2)
    yield own_network_row("`cifar10`", Classifier("cifar10"), scenes=colours, ppp_per_frame=0.02)

    labels = np.arange(3000) % 3
    rows, columns = np.ogrid[:64, :64]
    radii, centres = 6 + 5 * labels[:, None, None], random.uniform(24, 40, (2, 3000, 1, 1))
    rings = (255 * np.exp(-((np.hypot(rows - centres[0], columns - centres[1]) - radii) ** 2) / 8)).astype(np.uint8)
    with tempfile.TemporaryDirectory() as folder:
        data, model = Path(folder, "rings.npz"), Path(folder, "rings.onnx")
        np.savez(data, images=rings, labels=labels)
        command = [sys.executable, "-m", "photonpipe", "train", "--data", data, "--out", model, "--minutes=0.3"]
        subprocess.run(command, check=True, capture_output=True)
        yield own_network_row("A newly trained 64x64 model", Classifier(model), scenes=rings, ppp_per_frame=0.0005)


def sensor_rows(side: int, p: float, classifier: Classifier) -> Iterator[Row]:
    """Digits fill the sensor, and are binned down to the model. `p` is about the share of pixels that fire."""
    scale, baseline = side // 28, DenseBaseline()
    margin = (side - 28 * scale) // 2
    inside = slice(margin, margin + 28 * scale)
    ppp = p / MEAN_BRIGHTNESS
    frames = min(3 + int(10 / (ppp * scale**2)), 10_000)
    with photonpipe.open("emulator", height=side, width=side, ppp_per_frame=ppp, trial_frames=frames) as source:
        source.mapping = Mapping(roi=(margin, margin, 28 * scale, 28 * scale), bin=scale)
        trials = dense_trials(source, classifier, 20)
    used, first = push_all(classifier, in_blocks(trials)), np.concatenate(trials[:5])[:1000]

    def dense() -> None:
        for frame in first.view(np.uint8):
            lines = frame[inside, inside].reshape(28, scale, -1).sum(axis=1, dtype=np.uint16)
            baseline.image += lines.reshape(28, 28, scale).sum(axis=2) if scale > 1 else frame
            baseline.network.run()

    def advance() -> None:
        for block in events:
            classifier.reset()
            classifier.advance(block, 0)

    blocks, events = in_blocks(trials), [Block(0, 0, *dense_events(trial.reshape(len(trial), -1))) for trial in trials]
    feature, dense_s = f"`mnist`, {side}x{side}, p = {p:g}", best_time(dense) / len(first)
    peer = DENSE if scale == 1 else f"numpy binning and {DENSE}"
    yield Row(f"{feature}, arrays", "frame", best_time(lambda: push_all(classifier, blocks)) / used, peer, dense_s)
    yield Row(f"{feature}, events", "frame", best_time(advance) / used, peer, dense_s)


def rows() -> Iterator[Row]:
    yield from reference_rows()
    yield fifty_look_row()
    yield from other_model_rows()
    classifier = Classifier("mnist")
    for side in 28, 128, 512, 1024:
        for p in 0.0001, 0.01, 0.3:
            yield from sensor_rows(side, p, classifier)
