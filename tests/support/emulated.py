"""Frames from the emulator, as arrays."""

import numpy as np

import photonpipe
from photonpipe.sources.events import check_block, to_dense
from photonpipe.sources.source import Stop


def read_trial(source, frames):
    """The next trial's first frames, as (frames, height, width, channels). The trial is then stopped."""
    block = source.read(10.0)
    source.control(Stop(block.trial, block.first_frame + frames))
    pieces = []
    while not block.last:
        check_block(block, source.sensor)
        pieces.append(to_dense(block, source.sensor.pixels))
        if not source.sensor.triggered and block.end_frame >= frames:
            break
        block = source.read(10.0)
    return np.concatenate(pieces)[:frames].reshape(frames, *source.sensor.shape)


def emulate(frames, name="emulator", **options):
    with photonpipe.open(name, trial_frames=frames, **options) as source:
        return read_trial(source, frames)
