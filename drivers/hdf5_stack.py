"""A stack of counts in any HDF5 file."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
from msgspec.structs import replace
from numpy.typing import NDArray

from photonpipe.errors import InputError
from photonpipe.inputs.hdf5 import hdf5_errors, open_hdf5

from .format import Format, Match, warn
from .raw_frames import piece_frames
from .stacks import SLAB_BYTES, SlabReader, stack_sensor


def _find_stack(file: h5py.File, path: Path, name: str | None) -> h5py.Dataset:
    if name is not None and isinstance(file.get(name), h5py.Dataset):
        return file[name]
    names: list[str] = []
    file.visititems(lambda name, item: names.append(name) if getattr(item, "ndim", 0) in (3, 4) else None)
    if not names:
        raise InputError(f"{path}: it holds no stack of frames. Give a recording, or a (T, H, W) dataset.")
    if len(names) > 1 or name is not None:
        raise InputError(f"{path}: its stacks are {', '.join(names[:20])}. Choose one with --set dataset=NAME.")
    return file[names[0]]


def _written_frames(stack: h5py.Dataset, frames: int) -> int:
    """Up to the last frame that was stored. HDF5 reads the room left by an aborted acquisition as darkness."""
    if not stack.id.get_storage_size():
        return 0
    if not stack.chunks or stack.ndim == 2:
        return frames
    starts: set[int] = set()
    stack.id.chunk_iter(lambda chunk: starts.add(chunk.chunk_offset[0]))
    return min(frames, max(starts) + int(stack.chunks[0]))


def _open(path: Path, *, dataset: str | None = None) -> SlabReader:
    with ExitStack() as on_error, hdf5_errors(path):
        file = on_error.enter_context(open_hdf5(path))
        stack = _find_stack(file, path, dataset)
        sensor = stack_sensor(path, stack.shape, stack.dtype)
        promised = sensor.frames or 0
        if not (frames := _written_frames(stack, promised)):
            raise InputError(f"{path}: no frame was ever written to {stack.name}. Record it again.")
        frame_bytes = sensor.pixels * stack.dtype.itemsize
        # Whole chunks are fetched, so that none is decompressed twice.
        chunk_frames = stack.chunks[0] if stack.chunks else 1
        slab_frames = max(1, piece_frames(sensor, frame_bytes) // chunk_frames) * chunk_frames
        is_single = stack.ndim == 2
        on_error.pop_all()

    def fetch(start: int, stop: int) -> NDArray[Any]:
        with hdf5_errors(path):
            frames: NDArray[Any] = stack[()][None] if is_single else stack[start:stop]
        return frames

    slab_frames = min(slab_frames, max(1, 2 * SLAB_BYTES // frame_bytes))
    reader = SlabReader(replace(sensor, frames=frames), slab_frames, fetch, file.close)
    reader.cut_short = frames < promised
    if reader.cut_short:
        warn(path, f"it is cut short: the last {promised - frames:,} of its {promised:,} frames were never written.")
    return reader


def _recognise(path: Path) -> Match:
    return Match.CERTAIN if path.is_file() and h5py.is_hdf5(path) else Match.NO


FORMAT = Format("HDF5 stack of counts", _recognise, _open, fallback=True)
