"""Recordings whose tables hold wrong values."""

import tempfile
from contextlib import closing, suppress
from pathlib import Path

import h5py
import numpy as np
from support.storage import random_blocks, sensor_of

from photonpipe.errors import PhotonpipeError
from photonpipe.log.recorder import write_recording
from photonpipe.log.recording import Recording


def fuzz(inputs: int, seed: int) -> None:
    random, sensor = np.random.default_rng(seed), sensor_of(5, 7)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "raw.h5")
        write_recording(path, sensor, random_blocks(sensor, 20, seed, mishaps=0.3))
        with h5py.File(path) as file:
            tables = [(item.id.get_chunk_info(0).byte_offset, item.nbytes) for item in file.values() if len(item)]
        with path.open("r+b", buffering=0) as raw:
            for _ in range(inputs):
                start, size = tables[random.integers(len(tables))]
                raw.seek(start)
                sound = raw.read(size)
                damaged = np.frombuffer(sound, np.uint8).copy()
                damaged[random.integers(size, size=random.integers(1, 4))] = random.choice([0, 1, 2, 127, 128, 255])
                raw.seek(start)
                raw.write(damaged)
                with suppress(PhotonpipeError), closing(Recording(path)) as recording:
                    for block in recording.blocks():
                        assert block.offsets[-1] == len(block.pixels) and (block.pixels < sensor.pixels).all()
                raw.seek(start)
                raw.write(sound)
