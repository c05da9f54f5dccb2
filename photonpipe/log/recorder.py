"""Saving a run's raw frames."""

import logging
import math
import os
import struct
from collections.abc import Iterable
from pathlib import Path

import h5py
import numpy as np
from msgspec.structs import replace

from ..pipeline.records import Account, Observer, Setup
from ..sources.block import Block, Sensor, no_frames
from ..sources.events import pack_frames
from .blocks import BLOCK, BLOCK_LAYOUT, STREAMS, frame_bytes, table_types
from .channel import Channel
from .header import RECORDING, write_header
from .rows import units_of
from .store import add_table, check_output, create

_pack_row = struct.Struct(BLOCK_LAYOUT).pack


class Recorder(Observer):
    """When the disk falls behind, a live sensor's frames are dropped as a counted gap. Any other source waits."""

    def __init__(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        self.path = Path(path)
        check_output(self.path, overwrite=overwrite)
        self._overwrite = overwrite
        self.dropped = 0
        """Frames that arrived, and for which the queue had no room."""
        self._skipped = self._lost = 0
        self._has_room = True
        self._gap: Block | None = None
        self._gap_frames = 0

    @property
    def account(self) -> Account:
        """Frames that never reached the file are lost, so ask after `finish`."""
        sent, kept = self._channel.queued_frames + self.dropped + self._lost, self._channel.committed_frames
        return Account(sent + self._skipped, kept, self._skipped, sent - kept)

    def start(self, setup: Setup) -> None:
        self.begin(setup.sensor, setup, can_wait=not setup.sensor.live)

    def begin(self, sensor: Sensor, setup: Setup | None = None, *, can_wait: bool = True) -> None:
        types = table_types(sensor)

        def build(file: h5py.File) -> None:
            write_header(file, RECORDING, sensor, setup)
            for name, dtype in types.items():
                add_table(file, name, dtype, units_of(dtype))

        self._pixel_count, self._can_wait = sensor.pixels, can_wait
        break_even = (frame_bytes(sensor) - types["sizes"].itemsize) / types["pixels"].itemsize
        self._events_worth_packing = break_even if sensor.binary else math.inf
        pack_frames(*no_frames(), sensor.pixels)  # Compiles before the exposure.
        create(self.path, build, overwrite=self._overwrite)
        self._channel = Channel(self.path, "recording", STREAMS)

    def block(self, block: Block) -> None:
        self._skipped += block.skipped
        self._lost += block.lost
        if self._has_room or self._channel.added(0, wait=False):
            if self._gap is not None:
                self._end_gap()
            self._queue(block, 0)
        else:
            self._drop(block)

    def close(self, account: Account, *, hurry: bool) -> None:
        self.finish(hurry=hurry)

    def finish(self, *, hurry: bool = False) -> None:
        try:
            if self._gap is not None:
                self._end_gap()
        finally:
            self._channel.close(hurry=hurry)
        if self.dropped:
            logging.getLogger("photonpipe").warning(
                f"{self.path}: the disk fell behind, so {self.dropped:,} frames are gaps in the recording. "
                "The decisions had them. Record to a faster disk."
            )

    def _queue(self, block: Block, dropped: int) -> None:
        offsets, pixels, counts, gate = block.offsets, block.pixels, block.counts, block.gate
        frames, events = len(offsets) - 1, len(pixels)
        packed = counts is None and events > frames * self._events_worth_packing
        row = _pack_row(
            block.trial, block.first_frame, frames, events, block.truth, block.lost, dropped, block.skipped,
            block.exposure_s, block.pause_s, block.last, packed, counts is not None, gate is not None,
        )  # fmt: skip
        with self._channel.lock:
            batch = self._channel.batch
            if packed:
                batch["bits"] += (bits := pack_frames(offsets, pixels, self._pixel_count)).data
                size_bytes = bits.size
            else:
                batch["offsets"] += offsets.tobytes()
                batch["pixels"] += pixels.tobytes()
                size_bytes = 4 * (frames + 1 + events)
            if counts is not None:
                batch["counts"] += counts.tobytes()
                size_bytes += 2 * events
            if gate is not None:
                batch["gates"] += (lit := np.packbits(gate, bitorder="little")).data
                size_bytes += lit.size
            batch["blocks"] += row  # Last, so that Ctrl-C cannot leave a row without its photons.
            self._channel.queued_frames += frames
        self._has_room = self._channel.added(size_bytes + BLOCK.itemsize, wait=self._can_wait)

    def _drop(self, block: Block) -> None:
        """Lose the frames, and keep all else that the block says. A trial's dropped blocks share one row."""
        offsets, pixels = no_frames()
        gap = replace(block, first_frame=block.end_frame, offsets=offsets, pixels=pixels, counts=None)
        if (so_far := self._gap) is not None:
            gap = replace(
                gap,
                lost=so_far.lost + gap.lost,
                skipped=so_far.skipped + gap.skipped,
                pause_s=so_far.pause_s + gap.pause_s,
                gate=so_far.gate if gap.gate is None else gap.gate,
            )
        self._gap = gap
        self._gap_frames += block.frames
        self.dropped += block.frames
        if block.last:
            self._end_gap()

    def _end_gap(self) -> None:
        assert self._gap is not None
        gap, frames, self._gap, self._gap_frames = self._gap, self._gap_frames, None, 0
        self._queue(gap, frames)


def write_recording(
    path: str | os.PathLike[str], sensor: Sensor, blocks: Iterable[Block], *, overwrite: bool = False
) -> None:
    """Save checked blocks that belong to no run. None is dropped."""
    recorder = Recorder(path, overwrite=overwrite)
    recorder.begin(sensor)
    hurry = True
    try:
        for block in blocks:
            recorder.block(block)
        hurry = False
    finally:
        recorder.finish(hurry=hurry)
