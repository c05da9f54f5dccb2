"""Any file that can be read, written as plain counts or as a recording."""

import secrets
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from msgspec.structs import replace

from photonpipe.errors import InputError, StorageError
from photonpipe.log.recorder import write_recording
from photonpipe.log.store import check_output, storage_errors
from photonpipe.sources.block import Block, Sensor
from photonpipe.sources.events import slice_block, to_dense

from .files import open_file
from .format import Progress, warn
from .raw_frames import piece_frames
from .survey import checked_blocks, describe_file


def convert_file(
    path: Path, out: Path, progress: Progress, *, options: dict[str, Any], overwrite: bool = False
) -> None:
    """`out` appears whole or not at all."""
    suffix = out.suffix.lower()
    if suffix not in (".npy", ".h5", ".hdf5"):
        raise InputError(f"{out}: name the output .npy for plain counts, or .h5 for a recording.")
    if out.exists() and path.exists() and out.samefile(path):
        raise InputError(f"{out}: it is the file to be converted. Choose another name.")
    if suffix == ".npy" and options.keys() & {"trial_frames", "labels"}:
        raise InputError(f"{out}: a .npy holds no trials or labels. Convert to .h5, or leave those options out.")
    check_output(out, overwrite=overwrite)
    partial = out.resolve().with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with open_file(path, **options) as source:
            if suffix == ".npy":
                frames = source.sensor.frames or describe_file(path, progress, options=options)["frames"]
                _check_room(out, replace(source.sensor, frames=frames))
                with storage_errors(out), partial.open("wb") as file:
                    _write_counts(file, out, source.sensor, checked_blocks(source, progress))
            else:
                write_recording(partial, source.sensor, checked_blocks(source, progress))
        with storage_errors(out):
            partial.replace(out.resolve())
    finally:
        partial.unlink(missing_ok=True)


def _count_type(sensor: Sensor) -> np.dtype[Any]:
    return np.dtype(np.uint8 if sensor.binary else np.uint16)


def _check_room(out: Path, sensor: Sensor) -> None:
    """Time tags in short frames can take a million times their own size."""
    needed = (sensor.frames or 0) * sensor.pixels * _count_type(sensor).itemsize
    if needed > (free := shutil.disk_usage(out.resolve().parent).free):
        raise StorageError(
            f"{out}: {sensor.frames:,} frames take {needed / 1e9:,.1f} GB as plain counts, and {free / 1e9:,.1f} GB"
            " are free. Convert to .h5, which keeps only the photons."
        )


def _write_counts(file: BinaryIO, out: Path, sensor: Sensor, blocks: Iterable[Block]) -> None:
    dtype = _count_type(sensor)
    frame_shape = sensor.shape[:2] if sensor.channels == 1 else sensor.shape

    def write_header(frames: int) -> None:
        # NumPy pads a header so that its first axis can grow in place.
        file.seek(0)
        header = {"descr": dtype.str, "fortran_order": False, "shape": (frames, *frame_shape)}
        np.lib.format.write_array_header_1_0(file, header)

    write_header(0)
    frames, lost, step = 0, 0, piece_frames(sensor, 4 * sensor.pixels)
    for block in blocks:
        for start in range(0, block.frames, step):
            piece = slice_block(block, start, min(start + step, block.frames))
            file.write(to_dense(piece, sensor.pixels).astype(dtype, copy=False).data)
        frames, lost = frames + block.frames, lost + block.lost
    write_header(frames)
    if lost:
        warn(
            out, f"{lost:,} lost frames are left out, since zeros would read as darkness. Convert to .h5 to keep gaps."
        )
