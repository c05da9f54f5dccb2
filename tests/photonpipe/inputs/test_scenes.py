"""Images and arrays, as people save them."""

import gzip
import pickle
import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from photonpipe.errors import InputError
from photonpipe.inputs.arrays import load_archive, load_array
from photonpipe.inputs.images import read_image
from photonpipe.inputs.scenes import load_scenes

IMAGES = np.random.default_rng(0).integers(256, size=(4, 5, 6), dtype=np.uint8)
LABELS = np.array([0, 0, 1, 1], np.uint8)


def idx(array):
    return struct.pack(f">I{array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


def save_image(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def test_a_folder_with_mixed_case_stray_files_and_any_depth(tmp_path):
    root, grey = tmp_path / "mes scènes", [Image.fromarray(image) for image in IMAGES]
    save_image(root / "cat" / "2.PNG", Image.fromarray(IMAGES[0].astype(np.uint16) * 257))
    save_image(root / "cat" / "10.png", grey[1].convert("RGBA"))
    save_image(root / "E\u0301lan" / "a.TIF", grey[2])
    save_image(root / "E\u0301lan" / "B.bmp", grey[3].convert("P"))
    save_image(root / ".ipynb_checkpoints" / "a.png", grey[0])
    for stray in "cat/Thumbs.db", "cat/._2.PNG", ".DS_Store", "README.txt":
        (root / stray).write_bytes(b"\0\1")
    scenes = load_scenes(root)
    assert_array_equal(scenes.images[..., 0], IMAGES)
    assert (scenes.labels.tolist(), scenes.names) == ([0, 0, 1, 1], ("cat", "Élan"))

    save_image(root / "cat" / "3.png", grey[0].resize((9, 9)))
    with pytest.raises(InputError, match=r"3\.png: it is 9x9, but 2\.PNG is 6x5"):
        load_scenes(root)
    (root / "cat" / "3.png").write_text("not a picture")
    with pytest.raises(InputError, match=r"3\.png: it cannot be read as an image"):
        load_scenes(root)


def test_what_is_clear_is_black_and_a_photo_is_upright(tmp_path):
    Image.fromarray(np.array([[[255, 0, 9, 255], [255, 255, 255, 0]]], np.uint8)).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png").tolist() == [[[255, 0, 9], [0, 0, 0]]]
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(IMAGES[0]).save(tmp_path / "a.png", exif=exif)
    assert_array_equal(read_image(tmp_path / "a.png")[..., 0], np.rot90(IMAGES[0], -1))


def test_an_image_past_the_limit_is_refused(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 5000 5000 255\n")
    with pytest.raises(InputError, match="pixels at most"):
        read_image(tmp_path / "a.pgm")


@pytest.mark.parametrize(
    "images",
    [
        np.asfortranarray(IMAGES),
        IMAGES / 255,
        IMAGES.astype(">i4"),
        (IMAGES * np.uint16(257)).astype(">u2"),
        IMAGES[:, None],
    ],
)
def test_an_archive_in_any_order_and_type(tmp_path, images):
    np.savez(tmp_path / "a.npz", X=images, y=LABELS.astype(">f8"), classes=["cat", "dog"])
    scenes = load_scenes(tmp_path / "a.npz")
    assert_array_equal(scenes.images[..., 0], IMAGES)
    assert scenes.images.flags.c_contiguous
    assert (scenes.labels.tolist(), scenes.names) == ([0, 0, 1, 1], ("cat", "dog"))


def test_splits(tmp_path):
    np.savez(tmp_path / "keras.npz", x_train=IMAGES[:3], y_train=LABELS[:3], x_test=IMAGES[3:], y_test=LABELS[3:])
    (folder := tmp_path / "idx").mkdir()
    for split, part in ("train", slice(3)), ("t10k", slice(3, 4)):
        (folder / f"{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(IMAGES[part])))
        (folder / f"{split}-labels-idx1-ubyte").write_bytes(idx(LABELS[part]))
    for index, image in enumerate(IMAGES):
        split = "Train" if index < 3 else "Test"
        save_image(tmp_path / "folders" / split / str(LABELS[index]) / f"{index}.png", Image.fromarray(image))
    for path in tmp_path / "keras.npz", folder, tmp_path / "folders":
        train, test = load_scenes(path, "train"), load_scenes(path)
        assert_array_equal(np.concatenate([train.images, test.images])[..., 0], IMAGES)
        assert [part.names[label] for part in (train, test) for label in part.labels] == ["0", "0", "1", "1"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (idx(IMAGES)[:-1], "cut short"),
        (gzip.compress(idx(IMAGES))[:-20], "cannot be read as IDX"),
        (b"hello", "not an IDX file"),
        (struct.pack(">4I", 0x803, 1 << 31, 1 << 31, 1 << 31), "past the limit"),
    ],
)
def test_a_faulty_idx_file_is_named(tmp_path, content, cause):
    (tmp_path / "images").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        load_scenes(tmp_path / "images")


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"pictures": IMAGES}, "Name the arrays images and labels"),
        ({"images": IMAGES, "labels": LABELS[:3]}, "4 images but 3 labels"),
        ({"images": IMAGES, "labels": LABELS / 2}, "0.5 is not a class"),
        ({"images": IMAGES / 255 - 0.5}, "Scale them"),
        ({"images": IMAGES * np.nan}, "Scale them"),
    ],
)
def test_a_faulty_archive_is_named(tmp_path, arrays, cause):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=cause):
        load_scenes(tmp_path / "a.npz")


def test_an_array_comes_in_native_order(tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(IMAGES.astype(">f4")))
    array = load_array(tmp_path / "a.npy")
    assert array.dtype.isnative and array.flags.c_contiguous and (array == IMAGES).all()


def test_nothing_is_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}]))
    np.savez(tmp_path / "a.npz", images=np.array([{}]))
    (tmp_path / "b.npy").write_bytes(pickle.dumps(IMAGES))
    for load, name in (load_array, "a.npy"), (load_archive, "a.npz"), (load_array, "b.npy"):
        with pytest.raises(InputError, match="cannot be read as"):
            load(tmp_path / name)
