"""A visionsim data set: frames.npy, described by the transforms.json beside it."""

from pathlib import Path

import msgspec

from photonpipe.errors import InputError
from photonpipe.inputs.damage import reading
from photonpipe.inputs.text import read_text

from .format import Format, FrameReader, Match
from .npy import open_npy, read_header
from .photoncube import open_cube, packed_shape

_SIDECAR = "transforms.json"


class _Transforms(msgspec.Struct):
    h: int
    w: int
    c: int = 1
    file_path: str = "frames.npy"
    bitpack: bool | None = False
    bitpack_dim: int | None = None


def _read_sidecar(path: Path) -> tuple[Path, _Transforms]:
    sidecar = path / _SIDECAR if path.is_dir() else path.with_name(_SIDECAR)
    with reading(sidecar, "visionsim's description"):
        transforms = msgspec.json.decode(read_text(sidecar), type=_Transforms, strict=False)
    # Only the name is taken, so a data set cannot point outside its folder, and still opens once it has moved.
    return sidecar.parent / transforms.file_path.replace("\\", "/").rpartition("/")[2], transforms


def _recognise(path: Path) -> Match:
    if path.is_dir():
        is_ours = (path / _SIDECAR).is_file()
    elif path.name == "frames.npy":
        is_ours = path.with_name(_SIDECAR).is_file()
    else:
        is_ours = path.name == _SIDECAR or (path.suffix == ".npy" and _read_sidecar(path)[0] == path)
    return Match.CERTAIN if is_ours else Match.NO


def _open(path: Path) -> FrameReader:
    frames, transforms = _read_sidecar(path)
    frames = path if path.suffix == ".npy" else frames
    shape, stored = (transforms.h, transforms.w, transforms.c), (*read_header(frames).shape[1:], 1)[:3]
    if not transforms.bitpack and stored == shape:
        return open_npy(frames)
    axes = [axis for axis in range(3) if transforms.bitpack_dim in (None, axis + 1)]
    fitting = [axis for axis in axes if packed_shape(shape, axis) == stored]
    if not transforms.bitpack or not fitting:
        raise InputError(
            f"{frames}: its frames are {stored}, which {_SIDECAR} does not describe. Check h, w, c and bitpack."
        )
    return open_cube(frames, shape, fitting[0])


FORMAT = Format("visionsim data set", _recognise, _open)
