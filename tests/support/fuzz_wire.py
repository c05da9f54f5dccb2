"""Messages, mangled: each is refused with a `SourceError`, or is a block whose every index lies within bounds."""

import random

import msgspec
import numpy as np

from photonpipe.errors import SourceError
from photonpipe.sources.block import Block, Sensor
from photonpipe.sources.events import check_block, dense_events
from photonpipe.stream import wire

from .mangling import mangle

SENSOR = Sensor(name="sensor", height=5, width=7)


def _messages():
    frames, gate = np.random.default_rng(0).poisson(0.4, (6, 35)), np.arange(35) % 3 > 0
    for photons in frames, frames > 0, frames > 2:
        for lit in None, gate:
            yield wire.encode_block(Block(1, 9, *dense_events(photons), gate=lit), 7, SENSOR, 5)
    yield wire.encode(wire.WELCOME, 7, tail=msgspec.json.encode(SENSOR))
    yield wire.encode(wire.GATE, 7, 1, tail=wire.encode_gate(gate))


def _read(message):
    kind = wire.decode(message)[0]
    if kind == wire.WELCOME:
        assert 0 < wire.decode_sensor(message).pixels <= 4096**2
    elif kind == wire.GATE:
        assert wire.decode_gate(wire.tail(message), 35).shape == (35,)
    else:
        block = wire.decode_block(message, 35)
        check_block(block, SENSOR)
        offsets = block.offsets.tolist()
        assert offsets == sorted(offsets) and (offsets[0], offsets[-1]) == (0, len(block.pixels))
        assert all(pixel < 35 for pixel in block.pixels.tolist()) and len(block.pixels) <= 8 * len(message)
        assert block.counts is None or len(block.counts) == len(block.pixels)


def fuzz(inputs, seed):
    chance, messages, accepted = random.Random(seed), list(_messages()), 0
    for _ in range(inputs):
        try:
            _read(mangle(chance.choice(messages), chance))
        except SourceError:
            continue
        accepted += 1
    return accepted
