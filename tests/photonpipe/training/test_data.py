from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.shapes import NAMES, command, save_folder, shapes

from photonpipe.errors import PhotonpipeError
from photonpipe.pixelmap.mapping import Mapping
from photonpipe.training.data import hold_out, holds_images, read_images, read_recordings
from photonpipe.training.examples import Images


def test_each_example_has_one_job():
    images, labels = shapes(300)
    examples = Images(images=images, labels=labels, class_names=NAMES, shape=images.shape[1:])
    held_out, rest = hold_out(examples, Path(), certifying=50, fitting=30, error=None)
    assert sorted([*held_out.certifying, *held_out.fitting, *rest]) == list(range(300))
    assert held_out.certifying.max() > 100
    held_out, rest = hold_out(examples, Path(), certifying=50, fitting=30, error=None, in_order=True)
    assert [*held_out.certifying, *held_out.fitting, *rest] == list(range(300))


def test_a_folder_as_people_save_it_gives_the_clean_examples(tmp_path):
    images, labels = shapes(9)
    clean = read_images(save_folder(tmp_path / "clean", images, labels), "train")
    folder = save_folder(tmp_path / "mes échantillons", images, labels)
    (folder / "bar/0.png").rename(folder / "bar/0.PNG")
    Image.fromarray(images[1, ..., 0].astype(np.uint16) * 257).save(folder / "post/1.png")
    Image.fromarray(images[4, ..., 0]).convert("RGBA").save(folder / "post/4.png")
    for stray in "notes.txt", ".DS_Store", "bar/Thumbs.db", "bar/._0.png":
        (folder / stray).write_text("not an image")
    assert holds_images(folder)
    assert read_images(folder, "train").digest() == clean.digest()
    assert clean.class_names == NAMES


@pytest.mark.parametrize("saved_as", [np.asfortranarray, lambda x: x.astype(">u2") * np.uint16(257), lambda x: x / 255])
def test_an_archive_as_people_save_it_gives_the_clean_examples(saved_as, tmp_path):
    images, labels = shapes(9, colour=True)
    np.savez(tmp_path / "clean.npz", images=images, labels=labels)
    np.savez(tmp_path / "odd.npz", x_train=saved_as(images), y_train=labels.astype(">i2")[:, None])
    assert read_images(tmp_path / "odd.npz", "train").digest() == read_images(tmp_path / "clean.npz", "train").digest()


def test_recordings_by_class_keep_every_photon_in_its_place(tmp_path):
    frames = np.random.default_rng(0).poisson(0.5, (2, 20, 4, 6)).astype(np.uint8)
    for name, stack in zip("ab", frames, strict=True):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "take.npy", stack)
        (tmp_path / name / "notes.txt").write_text("taken on Monday")
    assert not holds_images(tmp_path)
    examples = read_recordings(tmp_path, Mapping(bin=2), trial_frames=10)
    assert (examples.class_names, examples.labels.tolist(), examples.shape) == (("a", "b"), [0, 0, 1, 1], (2, 3, 1))
    for trial, stack in zip(examples.trials, frames.reshape(4, 10, 2, 2, 3, 2).sum(axis=(3, 5)), strict=True):
        assert np.bincount(trial[: stack[:3].sum()], minlength=6).tolist() == stack[:3].sum(axis=0).ravel().tolist()


@pytest.mark.parametrize(
    ("count", "change", "options", "cause"),
    [
        (60, {}, [], "takes at least 29 examples to certify.*Give 174 or more"),
        (600, {}, ["--error", 0.01], "takes at least 299 examples to certify.*Give 1,794 or more"),
        (600, {"labels": np.zeros(600, int)}, [], "examples of 1 classes"),
        (600, {"labels": np.arange(600) // 100}, ["--in-order"], "every example of the class '0' is held out"),
        (600, {}, ["--hold-out", 500, 200], "too few to hold out"),
        (600, {}, ["--hold-out", 500, 100], "is held out"),
        (600, {}, ["--max-ppp", 0.01], "Choose a --max-ppp"),
        (600, {}, ["--error", 5], "error rate"),
        (600, {}, ["--minutes", "nan"], "--minutes"),
        (600, {}, ["--large", "--fast-out", "fast.onnx"], "no fast stage"),
        (600, {}, ["--bin", 2], "--bin"),
        (3, {"images": np.zeros((3, 500, 500), np.uint8)}, [], "Shrink the images"),
    ],
)
def test_what_cannot_be_trained_is_refused_before_any_training(count, change, options, cause, tmp_path):
    images, labels = shapes(count)
    np.savez(tmp_path / "data.npz", **{"images": images, "labels": labels} | change)
    with pytest.raises(PhotonpipeError, match=cause):
        command("train", "--data", tmp_path / "data.npz", "--out", tmp_path / "model.onnx", *options)
    assert [path.name for path in tmp_path.iterdir()] == ["data.npz"]


def test_an_existing_model_is_kept(tmp_path):
    (out := tmp_path / "model.onnx").write_text("a week of training")
    with pytest.raises(PhotonpipeError, match="--overwrite"):
        command("train", "--data", tmp_path / "data.npz", "--out", out)
    assert out.read_text() == "a week of training"
