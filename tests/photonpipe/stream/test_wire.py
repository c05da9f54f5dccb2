import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import asdict
from support.fuzz_wire import fuzz

from photonpipe.errors import SourceError
from photonpipe.sources.block import Block, Sensor
from photonpipe.sources.events import dense_events
from photonpipe.stream import wire

SENSOR = Sensor(name="sensor", height=3, width=7)


def plain(block):
    return {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in asdict(block).items()}


@given(frames=st.integers(0, 30), rate=st.sampled_from([0, 0.02, 2]), binary=st.booleans(), gated=st.booleans())
def test_a_block_comes_back_whole(frames, rate, binary, gated):
    random = np.random.default_rng(frames)
    photons = random.poisson(rate, (frames, 21))
    gate = random.random(21) < 0.5 if gated else None
    events = dense_events(photons > 0 if binary else photons)
    block = Block(3, 1 << 40, *events, 1e-5, -1, gated, 2, 5, 0.25, gate, 1000, 2000)
    assert plain(wire.decode_block(wire.encode_block(block, 9, SENSOR, 2000), 21)) == plain(block)


def documented_header(frames, events, flags):
    numbers = struct.pack("<qqIIiI", 2, 100, frames, events, 6, flags) + struct.pack("<qqddqq", 3, 4, 1e-5, 0, 11, 12)
    return b"PP\x01\x0a" + (9).to_bytes(4, "little") + numbers


def test_version_1_is_laid_out_as_documented():
    def encoded(frames):
        block = Block(2, 100, *dense_events(frames), exposure_s=1e-5, truth=6, lost=3, skipped=4, due_ns=11)
        return wire.encode_block(block, 9, SENSOR, 12)

    sparse = np.zeros((2, 21), np.uint8)
    sparse[1, [4, 20]] = 1, 7
    assert encoded(sparse) == documented_header(2, 2, 2) + struct.pack("<3I2I2H", 0, 0, 2, 4, 20, 1, 7)
    assert encoded(np.arange(21)[None] > 0) == documented_header(1, 20, 4) + bytes([0b11111110, 0xFF, 0b11111])


def test_another_version_is_named():
    with pytest.raises(SourceError, match="versions 2 and 1"):
        wire.decode(b"PP\x02" + bytes(30))


def test_mangled_messages_are_refused_or_sound():
    assert 100 < fuzz(3000, seed=0) < 2500
