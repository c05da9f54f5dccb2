import numpy as np
import onnxruntime
import pytest
import torch
from scipy.stats import binom
from support.shapes import NAMES, command, save_folder, shapes

import photonpipe
from photonpipe.errors import InputError, ModelError
from photonpipe.model.file import load_model
from photonpipe.training import learning
from photonpipe.training.examples import Images
from photonpipe.training.learning import BATCH, Budget
from photonpipe.training.networks import Caution, Deep, Stages, Wide, export
from photonpipe.training.train import train_graph


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """Threads that spin for one another crawl on a busy machine."""
    torch.set_num_threads(1)


def decisions(model, images, trials, **options):
    with photonpipe.open("emulator", scenes=images, ppp_per_frame=0.02) as source:
        return list(photonpipe.run(source, photonpipe.Classifier(model, **options), trials=trials))


def count_errors(model, images, labels, **options):
    return sum(
        d.label != label for d, label in zip(decisions(model, images, len(labels), **options), labels, strict=True)
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    data = save_folder(folder / "my images", *shapes(900, colour=True))
    outputs = "--out", folder / "model.onnx", "--fast-out", folder / "fast.onnx"
    command("train", "--data", data, *outputs, "--epochs", 50, "--max-ppp", 5, "--error", 0.1, "--credit", "A lab")
    return folder


@pytest.mark.parametrize("name", ["model.onnx", "fast.onnx"])
def test_a_folder_of_colour_images_gives_a_model_that_keeps_its_promise(trained, name):
    model = load_model(trained / name)
    assert (model.metadata.labels, model.input_shape, model.metadata.notes["credit"]) == (NAMES, (10, 12, 3), "A lab")
    assert (model.metadata.confirmation is None) == (name == "fast.onnx")
    fresh = shapes(600, colour=True, seed=1)
    for error in 0.1, 0.3:
        assert binom.sf(count_errors(model, *fresh, error=error) - 1, 600, error) > 0.05
    assert not list(trained.glob("*checkpoint*"))


def test_a_cost_of_time_takes_less_light(trained):
    images = shapes(100, colour=True, seed=1)[0]
    strict, lax = (
        sum(decision.photons for decision in decisions(trained / "model.onnx", images, 100, time_cost=cost))
        for cost in (0, 0.01)
    )
    assert lax < 0.8 * strict


def test_a_new_model_knows_nothing_there(trained):
    flat = np.full((1, 10, 12, 3), 255, np.uint8)
    assert sum(decision.label is None for decision in decisions(trained / "model.onnx", flat, 200, error=0.05)) >= 190


def test_an_error_rate_beyond_the_data_is_refused_with_the_least_that_is_not(trained):
    with pytest.raises(ModelError, match=r"The least that it can is (\S+)\.$") as refusal:
        photonpipe.Classifier(trained / "model.onnx", error=0.005)
    least = float(str(refusal.value).split()[-1].rstrip("."))
    assert least >= 1 - 0.05 ** (1 / 150)
    photonpipe.Classifier(trained / "model.onnx", error=least)


def test_labelled_recordings_teach_a_model_the_sensor_s_own_faults(tmp_path):
    def record(count, seed):
        images, labels = shapes(count, seed=seed)
        rates = 0.002 + 0.05 * images[:, None, ..., 0] / 255
        rates[..., 2, 3] = 0.5
        frames = np.random.default_rng(seed).random((count, 150, 10, 12)) < rates
        np.save(tmp_path / f"{seed}.npy", frames.reshape(-1, 10, 12))
        (tmp_path / f"{seed}.txt").write_text("".join(f"{label}\n" for label in labels))
        return tmp_path / f"{seed}.npy", "--trial-frames", 150, "--labels", tmp_path / f"{seed}.txt"

    command("train", "--data", *record(480, 0), "--epochs", 60, "--error", 0.1, "--out", tmp_path / "model.onnx")
    command("replay", *record(200, 1), "--model", tmp_path / "model.onnx", "--out", tmp_path / "run.h5")
    trials = photonpipe.load_run(tmp_path / "run.h5").trials
    assert binom.sf((trials["label"] != trials["truth"]).sum() - 1, 200, 0.1) > 0.05
    assert len(trials["frames"]) == 200
    assert trials["frames"].mean() < 75


def test_labels_that_mean_nothing_certify_nothing_and_the_work_is_kept(tmp_path):
    images, labels = shapes(240, height=6, width=6)
    np.savez(tmp_path / "data.npz", images=images, labels=np.random.default_rng(0).permutation(labels))
    options = "--epochs", 30, "--max-ppp", 5, "--error", 0.1, "--large"
    with pytest.raises(ModelError, match=r"certifies an error rate of 0\.[6-9]\d+ at the least, not 0\.1"):
        command("train", "--data", tmp_path / "data.npz", "--out", tmp_path / "model.onnx", *options)
    assert load_model(tmp_path / "model.onnx").metadata.default_error > 0.6
    assert (tmp_path / "model.onnx.checkpoint").exists()


def train_steps(steps, checkpoint, show=lambda done: None, seed=0, seconds=float("inf")):
    images, labels = shapes(30, height=6, width=6)
    examples = Images(images=images, labels=labels, class_names=NAMES, shape=images.shape[1:])
    budget = Budget(steps * BATCH, seconds)
    graph, epochs = train_graph(
        examples, np.arange(30), large=False, budget=budget, checkpoint=checkpoint, seed=seed, show=show
    )
    return graph.SerializeToString(), round(epochs * 30 / BATCH)


def test_an_interrupted_run_resumes_to_the_same_bytes(tmp_path, monkeypatch):
    def interrupt(done):
        if done == 0.5:
            raise KeyboardInterrupt

    monkeypatch.setattr(learning, "CHECKPOINT_S", 0)
    with pytest.raises(KeyboardInterrupt):
        train_steps(6, tmp_path / "broken", interrupt)
    shown = []
    assert train_steps(6, tmp_path / "broken", shown.append) == train_steps(6, tmp_path / "whole")
    assert shown == [3 / 6, 4 / 6, 5 / 6, 1]
    assert train_steps(8, tmp_path / "whole")[1] == 8


def test_the_time_budget_ends_a_run(tmp_path):
    assert train_steps(10**9, tmp_path / "checkpoint", seconds=1e-6)[1] == 2


def test_a_checkpoint_of_another_run_or_a_damaged_one_is_refused(tmp_path):
    train_steps(1, checkpoint := tmp_path / "checkpoint")
    with pytest.raises(InputError, match="other data or settings"):
        train_steps(1, checkpoint, seed=1)
    for content in checkpoint.read_bytes()[:5000], b"", b"text":
        checkpoint.write_bytes(content)
        with pytest.raises(InputError, match="damaged"):
            train_steps(1, checkpoint)


@pytest.mark.parametrize(("shape", "large"), [((28, 28, 1), False), ((1, 37, 3), False), ((33, 20, 3), True)])
def test_stock_onnx_runtime_gives_what_torch_does(shape, large):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    stages = Stages({"fast": Wide(1 + rng.random(shape), 5), "confirm": Deep(shape, 5, large=large)})
    counts = torch.tensor(rng.poisson(rng.random((8, 1, 1, 1)), (8, shape[2], *shape[:2]))).float()
    inputs = {"counts": counts, "exposure": counts.sum((1, 2, 3))}
    with torch.no_grad():
        for parameter in stages.parameters():
            parameter += 0.02 * torch.randn_like(parameter)
        stages(**inputs)  # Moves the batch norms off their defaults.
        expected = stages.eval()(**inputs)
    session = onnxruntime.InferenceSession(export(stages, shape).SerializeToString())
    outputs = session.run(["fast", "confirm"], {name: value.numpy() for name, value in inputs.items()})
    assert np.array(outputs) == pytest.approx(torch.stack(expected).numpy(), abs=1e-4)


def test_caution_lowers_the_odds_only_under_many_dark_counts_and_keeps_the_answer():
    rng, scenes = np.random.default_rng(0), shapes(3)[0] / 255
    caution = Caution(0.03 + 0.97 * scenes, 0.1 + 0.9 * scenes)
    usual, darker = (torch.tensor(rng.poisson(50 * (dark + scenes[:1]))).float() for dark in (0.03, 0.1))
    sure = torch.tensor([[8.0, 0, 0]])
    assert caution(usual, sure)[0].tolist() == pytest.approx([8, 0, 0], abs=0.01)
    assert caution(darker, sure)[0].tolist() == pytest.approx([6, 0, 0], abs=0.01)
    close = torch.tensor(rng.normal(0, 0.5, (1000, 3))).float()
    assert caution(darker, close).argmax(1).equal(close.argmax(1))
