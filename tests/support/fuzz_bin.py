"""The .bin files of every layout, alone or in a series, cut, spliced and overwritten."""

import logging
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from support.lab_files import random_bits, spad512_dense, spad512_sparse

from photonpipe.drivers.files import open_file
from photonpipe.drivers.format import LOGGER
from photonpipe.errors import InputError
from photonpipe.sources.events import check_block

LAYOUTS = [
    None,
    "spad512",
    "spad512",
    "spad512-sparse",
    "spad512-sparse",
    "spad-alpha",
    "swissspad2",
    "swissspad2-full",
]


def damage(data: bytes, random: np.random.Generator, words: list[bytes], stride: int) -> bytes:
    """Up to three edits, most of them at a multiple of `stride`, where the format gives a word its meaning."""
    edited = bytearray(data)
    for _ in range(random.integers(4)):
        at = int(random.integers(len(edited) + 1))
        at -= at % stride * (random.random() < 0.8)
        word = words[random.integers(len(words))] if random.random() < 0.6 else random.bytes(random.integers(1, 9))
        removed = [len(word), len(word), 0, int(random.integers(64)), len(edited)][random.integers(5)]
        edited[at : at + removed] = word
    return bytes(edited)


def is_read(path: Path, most_photons: int, **options: object) -> bool:
    """False if the file is refused. Any other failure, or a block that a kernel could not take, is raised."""
    photons, level = 0, LOGGER.level
    LOGGER.setLevel(logging.ERROR)
    try:
        with open_file(path, **options) as source, suppress(EOFError):
            for _ in range(200):  # Damaged times can lie days apart, with only dark frames between.
                check_block(block := source.read(1.0), source.sensor)
                photons += len(block.pixels)
    except InputError:
        return False
    finally:
        LOGGER.setLevel(level)
    assert photons <= most_photons
    return True


def fuzz(inputs: int, seed: int) -> tuple[int, int]:
    """Gives how many were read, and how many refused."""
    random, frames, read = np.random.default_rng(seed), random_bits(4, 512, 512, p=0.0001, seed=seed), 0
    dense, sparse = spad512_dense(frames), spad512_sparse(frames)
    samples = [(dense, 32768), (dense[:32768] + b"DONE" + dense[:65536] + b"DONE", 4), (sparse, 4), (sparse, 4)]
    words = [b"DONE", b"ERROR", *(n.to_bytes(4, "little") for n in (0, 262143, 262144, 262145, 2**32 - 1))]
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(inputs):
            data, stride = samples[random.integers(len(samples))]
            numbers = random.choice([0, 1, 2, 5, 10**11], random.integers(1, 4), replace=False)
            files = [Path(folder, f"RAW{number:05}.bin") for number in numbers]
            size = sum(file.write_bytes(damage(data, random, words, stride)) for file in files)
            options = {"format": LAYOUTS[random.integers(len(LAYOUTS))]}
            if options["format"] in ("spad512", "spad-alpha") and random.random() < 0.5:
                options |= {"bits": int(random.choice([1, 1, 4, 5, 12])), "width": int(random.choice([0, 4, 8, 64]))}
            if random.random() < 0.5:
                options["trial_frames"] = int(random.integers(1, 9))
            read += is_read(files[0] if len(files) == 1 else Path(folder), 8 * size, **options)
            for file in files:
                file.unlink()
    return read, inputs - read
