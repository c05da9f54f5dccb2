"""Labelled images, from IDX files, a .npz archive or a folder with a sub-folder for each class."""

import gzip
import math
import os
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ..errors import InputError
from ..limits import MAX_CLASSES
from ..sources.block import UNKNOWN
from .arrays import check_size, load_archive
from .damage import reading
from .images import IMAGE_SUFFIXES, read_image, to_bytes
from .listing import visible_entries
from .tables import Labels, labels_from_array

Split = Literal["train", "test"]

_SPLIT_WORDS = {"train": {"train", "training"}, "test": {"test", "testing", "t10k"}}
_IDX_IMAGES = re.compile(r"images([-._])idx[34]", re.IGNORECASE)
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_IMAGE_KEYS = ("images", "x", "data", "arr_0")
_LABEL_KEYS = ("labels", "y", "targets", "arr_1")
_NAME_KEYS = ("names", "classes", "class_names")


@dataclass(frozen=True, eq=False)
class Scenes:
    images: NDArray[np.uint8]
    """(scenes, height, width, channels), where 255 is white."""
    labels: NDArray[np.int64]
    """An index into `names` for each scene, or NOTHING, or UNKNOWN."""
    names: tuple[str, ...]


def load_scenes(path: str | os.PathLike[str], split: Split = "test") -> Scenes:
    """`split` picks one part where the data come in two. Data that come in one part are given whole."""
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder. Check the path.")
    if path.is_file():
        return _from_archive(path, split) if path.suffix.lower() == ".npz" else _from_idx(path)
    if idx_files := _idx_files(path):
        return _from_idx(path / _pick(idx_files, split, path))
    if parts := _split_folders(path):
        path /= _pick(parts, split, path)
    return _from_folders(path)


def _split_of(name: str) -> str | None:
    words = set(re.split(r"[-._ ]", name.lower()))
    return next((split for split, spellings in _SPLIT_WORDS.items() if words & spellings), None)


def _pick(names: list[str], split: Split, path: Path) -> str:
    fitting = names if len(names) == 1 else [name for name in names if _split_of(name) == split]
    if len({name.removesuffix(".gz") for name in fitting}) != 1:
        raise InputError(f"{path}: which of {', '.join(fitting or names)} holds the {split} images? Keep only one.")
    return fitting[0]


def _idx_files(folder: Path) -> list[str]:
    return [entry.name for entry in visible_entries(folder) if entry.is_file() and _IDX_IMAGES.search(entry.name)]


def _split_folders(folder: Path) -> list[str]:
    # A class may be called "train" too, but then it holds images and no folders.
    return [
        entry.name
        for entry in visible_entries(folder)
        if entry.is_dir() and _split_of(entry.name) and any(inner.is_dir() for inner in visible_entries(entry))
    ]


def _from_idx(path: Path) -> Scenes:
    images = _read_idx(path)
    stem = _IDX_IMAGES.sub(r"labels\1idx1", path.name).lower().removesuffix(".gz")
    beside = [entry for entry in visible_entries(path.parent) if entry.name.lower().removesuffix(".gz") == stem]
    if not _IDX_IMAGES.search(path.name) or not beside:
        return _assemble(images, None, path)
    return _assemble(images, labels_from_array(_read_idx(beside[0]), beside[0]), path)


def _read_idx(path: Path) -> NDArray[Any]:
    with reading(path, "IDX"), path.open("rb") as raw:
        file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
        magic = file.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _IDX_TYPES:
            raise InputError(f"{path}: it is not an IDX file. Give IDX, .npz, or a folder with a folder a class.")
        shape = np.frombuffer(file.read(4 * magic[3]), ">u4", magic[3]).tolist()
        dtype = np.dtype(_IDX_TYPES[magic[2]])
        size_bytes = math.prod(shape) * dtype.itemsize
        check_size(path, size_bytes)
        data = bytearray()
        while piece := file.read(min(size_bytes - len(data), 1 << 24)):
            data += piece
    if len(data) < size_bytes:
        raise InputError(f"{path}: it is cut short, at {len(data):,} of {size_bytes:,} bytes. Copy it again.")
    return np.frombuffer(data, dtype).reshape(shape)


def _from_archive(path: Path, split: Split) -> Scenes:
    arrays = load_archive(path)

    def find(spellings: tuple[str, ...], part: str | None = None) -> list[str]:
        role = re.compile(rf"([a-z0-9]+_)?({'|'.join(spellings)})(_[a-z0-9]+)?", re.IGNORECASE)
        return [key for key in arrays if role.fullmatch(key) and part in (None, _split_of(key))]

    if not (image_keys := find(_IMAGE_KEYS)):
        raise InputError(f"{path}: it holds {', '.join(arrays) or 'no array'}. Name the arrays images and labels.")
    image_key = _pick(image_keys, split, path)
    labels = None
    if label_keys := find(_LABEL_KEYS, _split_of(image_key)):
        names = next((arrays[key] for key in _NAME_KEYS if key in arrays), None)
        labels = labels_from_array(arrays[_pick(label_keys, split, path)], path, names)
    return _assemble(arrays[image_key], labels, path)


def _from_folders(path: Path) -> Scenes:
    classes = {
        unicodedata.normalize("NFC", folder.name): files
        for folder in visible_entries(path)
        if folder.is_dir()
        and (files := [file for file in visible_entries(folder) if file.suffix.lower() in IMAGE_SUFFIXES])
    }
    if not 0 < len(classes) <= MAX_CLASSES:
        raise InputError(
            f"{path}: it has {len(classes)} folders of images. Give each class a folder, or use IDX files."
        )
    files = [file for members in classes.values() for file in members]
    first = read_image(files[0])
    check_size(path, len(files) * first.size)
    images = np.empty((len(files), *first.shape), np.uint8)
    for index, file in enumerate(files):
        image = read_image(file)
        if image.shape[:2] != first.shape[:2]:
            sizes = [f"{each.shape[1]}x{each.shape[0]}" for each in (image, first)]
            raise InputError(f"{file}: it is {sizes[0]}, but {files[0].name} is {sizes[1]}. Make them one size.")
        if image.shape[2] > images.shape[3]:
            images = images.repeat(3, axis=3)
        images[index] = image
    labels = np.repeat(np.arange(len(classes), dtype=np.int64), [len(members) for members in classes.values()])
    return Scenes(images, labels, tuple(classes))


def _assemble(images: NDArray[Any], labels: Labels | None, path: Path) -> Scenes:
    if images.ndim == 3:
        images = images[..., None]
    if images.ndim == 4 and images.shape[3] not in (1, 3) and images.shape[1] in (1, 3):
        images = np.moveaxis(images, 1, 3)
    if images.ndim != 4 or images.shape[3] not in (1, 3) or not images.size or images.dtype.kind not in "buif":
        raise InputError(f"{path}: it holds {images.dtype} {images.shape}. Give images as (N, H, W) or (N, H, W, 3).")
    if labels is None:
        labels = Labels(np.full(len(images), UNKNOWN, np.int64), ())
    if len(labels.truths) != len(images):
        raise InputError(f"{path}: it has {len(images):,} images but {len(labels.truths):,} labels. Give each one.")
    if images.dtype != np.uint8:
        images = to_bytes(images, _white_level(images), path)
    return Scenes(np.ascontiguousarray(images), labels.truths, labels.names)


def _white_level(images: NDArray[Any]) -> int:
    """Arrays are saved in whatever type the last step left them in, so the type alone does not give their scale."""
    brightest = images.max()
    if brightest <= 1:
        return 1
    return 65535 if brightest > 255 and images.dtype.kind in "ui" else 255
