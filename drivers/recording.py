"""photonpipe's own recordings, with their trials, truths, gaps, pauses and gates."""

from pathlib import Path

from msgspec.structs import replace

from photonpipe.inputs.hdf5 import hdf5_errors, open_hdf5
from photonpipe.log.header import LOG, RECORDING, format_of
from photonpipe.log.recording import Recording
from photonpipe.sources.block import Block, no_frames
from photonpipe.sources.events import slice_block
from photonpipe.sources.source import Control, Source, Stop

from .format import Format, Match, starts_with


class RecordingSource(Source):
    """Replays a recording. The frames that a `Stop` passes over count as skipped."""

    def __init__(self, recording: Recording) -> None:
        self.sensor = replace(recording.sensor, settings=recording.sensor.settings | {"recording": str(recording.path)})
        self.mapping = recording.mapping
        self._recording = recording
        self._blocks = recording.blocks()
        self._stop: Stop | None = None
        self._rest: Block | None = None

    def read(self, timeout_s: float) -> Block | None:
        block, self._rest, stop = self._rest or next(self._blocks, None), None, self._stop
        if block is None:
            raise EOFError
        if stop is None or stop.trial != block.trial or block.end_frame <= stop.end_frame:
            return block
        if block.first_frame < stop.end_frame:
            wanted = stop.end_frame - block.first_frame
            self._rest = slice_block(block, wanted, block.frames)
            return slice_block(block, 0, wanted)
        return self._skip_rest(block)

    def control(self, message: Control) -> None:
        if (
            isinstance(message, Stop)
            and self.sensor.triggered
            and (not self._stop or message.trial >= self._stop.trial)
        ):
            self._stop = message

    def close(self) -> None:
        self._recording.close()

    def _skip_rest(self, block: Block) -> Block:
        lost, skipped = block.lost, block.skipped + block.frames
        while not block.last:
            block = next(self._blocks)
            lost, skipped = lost + block.lost, skipped + block.skipped + block.frames
        return Block(
            block.trial, block.end_frame, *no_frames(), None, block.exposure_s, block.truth, True, lost, skipped
        )


def _recognise(path: Path) -> Match:
    if not starts_with(path, b"\x89HDF"):
        return Match.NO
    with open_hdf5(path) as file, hdf5_errors(path):
        # A log is claimed too, so that its owner is told what it is.
        return Match.CERTAIN if format_of(file) in (RECORDING, LOG) else Match.NO


def _open(path: Path) -> Source:
    return RecordingSource(Recording(path))


FORMAT = Format("A recording made by photonpipe", _recognise, _open)
