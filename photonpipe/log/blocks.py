"""A recording's tables, and how a batch of small blocks becomes a few rows of them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..sources.block import Sensor

_COUNTS = "trial", "first_frame", "frames", "events", "truth", "lost", "dropped", "skipped"
_FLAGS = "last", "packed", "counted", "gated"
BLOCK = np.dtype(
    [*((name, "<i8") for name in _COUNTS), ("exposure_s", "<f8"), ("pause_s", "<f8"), *((name, "?") for name in _FLAGS)]
)
BLOCK_LAYOUT = "<8q2d4?"
STREAMS = "blocks", "offsets", "pixels", "counts", "bits", "gates"

_MERGED_FRAMES, _MERGED_EVENTS = 1 << 16, 1 << 20


def table_types(sensor: Sensor) -> dict[str, np.dtype[Any]]:
    narrow = sensor.pixels < 1 << 16
    return {
        "sizes": np.dtype("<u2" if narrow and sensor.binary else "<u4"),
        "pixels": np.dtype("<u2" if narrow else "<u4"),
        "counts": np.dtype("<u2"),
        "bits": np.dtype("u1"),
        "gates": np.dtype("u1"),
        "blocks": BLOCK,
    }


def frame_bytes(sensor: Sensor) -> int:
    return -(-sensor.pixels // 8)


def table_rows(batch: dict[str, bytes]) -> dict[str, NDArray[Any]]:
    """What to add to each table. `blocks` comes last, since a row of it promises that its photons are in the file."""
    blocks = np.frombuffer(batch["blocks"], BLOCK)
    # Each block's offsets start again from 0, so the step from one block's to the next is no frame's size.
    ends = np.cumsum(blocks["frames"][~blocks["packed"]] + 1)
    offsets = np.frombuffer(batch["offsets"], np.uint32)[: ends.max(initial=0)]
    return {
        "sizes": np.delete(np.diff(offsets), ends[:-1] - 1),
        "pixels": np.frombuffer(batch["pixels"], np.uint32),
        "counts": np.frombuffer(batch["counts"], np.uint16),
        "bits": np.frombuffer(batch["bits"], np.uint8),
        "gates": np.frombuffer(batch["gates"], np.uint8),
        "blocks": _merged(blocks) if len(blocks) else blocks,
    }


def _merged(blocks: NDArray[np.void]) -> NDArray[np.void]:
    """Join each block to the one before, unless something happened between them or the whole would be large."""
    before, after = blocks[:-1], blocks[1:]
    apart = before["last"].copy()
    for name in "lost", "dropped", "skipped", "pause_s", "gated":
        apart |= after[name] != 0
    for name in "trial", "truth", "exposure_s", "packed", "counted":
        apart |= after[name] != before[name]
    for name, most in ("frames", _MERGED_FRAMES), ("events", _MERGED_EVENTS):
        ends = np.cumsum(blocks[name])
        apart |= (ends[:-1] - before[name]) // most != ends[1:] // most
    firsts = np.flatnonzero(np.concatenate(([True], apart)))
    merged = blocks[firsts]
    for name in "frames", "events", "last":
        merged[name] = np.add.reduceat(blocks[name], firsts)
    return merged
