"""The register map and the FIFO's bytes. Addresses are written out, as the specification gives them."""

import hashlib
import struct
from itertools import islice

import numpy as np
import pytest
from support.emulator_model import Model

from photonpipe.errors import InputError
from photonpipe.firmware_sim.firmware import Firmware

COMMAND, STATUS, FRAME_COUNTER, CLOCK_NS, FIFO_LEVEL, FIFO_LOST, GATE_INDEX, GATE_DATA = range(0x00, 0x20, 4)
PERIOD_NS, EXPOSURE_NS, TOP, LEFT, HEIGHT, WIDTH, BIT_DEPTH, TRIGGER, TRIAL_FRAMES = range(0x20, 0x44, 4)
GATE_DELAY, SEED_LOW, SEED_HIGH, FIFO_DEPTH = range(0x44, 0x54, 4)
HALT, RUN, NEXT_TRIAL, APPLY_GATE, CLEAR_OVERFLOW = range(5)
SCENES = (np.arange(72) * 37 % 256).reshape(2, 6, 6, 1).astype(np.uint8)
SENSOR = {"height": 6, "width": 6, "scale": 1, "ppp_per_frame": 0.5, "dark_rate_hz": 1000.0, "afterpulsing": 0.1}


def running(registers, **options):
    board = Firmware(scenes=SCENES, **SENSOR | options)
    for address, value in registers.items():
        board.write(address, value)
        assert board.read(address) == value
    board.write(COMMAND, RUN)
    return board


def headers(board):
    return list(struct.iter_unpack("<4I5x", board.read_fifo()))


@pytest.mark.parametrize(
    ("bits", "golden"), [(1, "7823302ac4954352"), (3, "41cf13bca18eb2f7"), (9, "889bd54ea09cefc6")]
)
def test_the_registers_fix_every_byte(bits, golden):
    timing = {PERIOD_NS: 20_000, EXPOSURE_NS: 15_000, BIT_DEPTH: bits}
    board = running(timing | {TOP: 1, LEFT: 2, HEIGHT: 3, WIDTH: 4, SEED_LOW: 5, SEED_HIGH: 6})
    readout = {"frame_period_s": 2e-5, "exposure_s": 1.5e-5, "region": (1, 2, 3, 4), "seed": 6 * 2**32 + 5}
    model = Model(SCENES.tolist(), bit_depth=bits, **SENSOR | readout | {"ppp_per_frame": 1.0})
    actual = expected = b""
    for trial in range(2):
        for _ in range(2):
            board.advance(30_000)
            actual += board.read_fifo()
        board.write(COMMAND, NEXT_TRIAL)
        for number, frame in enumerate(islice(model.frames(trial), 3), 3 * trial):
            expected += struct.pack("<4I", number, 20_000 * (number + 1), trial, 0)
            if bits == 1:
                expected += sum(bit << pixel for pixel, bit in enumerate(frame)).to_bytes(2, "little")
            else:
                expected += struct.pack("<12B" if bits <= 8 else "<12H", *frame)
    assert actual == expected
    assert hashlib.sha256(actual).hexdigest()[:16] == golden


def test_the_fifo_overflows_and_says_so():
    board = running({FIFO_DEPTH: 4})
    assert board.read(STATUS) == 0b001
    board.advance(40_000)
    assert [board.read(address) for address in (STATUS, FIFO_LEVEL, FIFO_LOST)] == [0b011, 4, 0]
    board.advance(30_000)
    assert [board.read(address) for address in (STATUS, FIFO_LEVEL, FIFO_LOST)] == [0b111, 4, 3]
    assert [(frame, flags) for frame, _, _, flags in headers(board)] == [(3, 1), (4, 0), (5, 0), (6, 0)]
    assert [board.read(address) for address in (STATUS, FIFO_LEVEL, FIFO_LOST)] == [0b101, 0, 3]
    board.write(COMMAND, CLEAR_OVERFLOW)
    assert board.read(STATUS) == 0b001
    board.advance(60_000)
    board.write(COMMAND, NEXT_TRIAL)
    assert [board.read(address) for address in (STATUS, FRAME_COUNTER, FIFO_LOST)] == [0b101, 13, 5]
    board.advance(10_000)
    board.write(COMMAND, HALT)
    board.advance(10_000)
    assert [board.read(address) for address in (STATUS, FRAME_COUNTER, FIFO_LEVEL)] == [0b100, 14, 0]
    assert board.read_fifo() == b""


def test_the_clock_and_the_frame_counter_wrap():
    board = running({PERIOD_NS: 1, EXPOSURE_NS: 1, FIFO_DEPTH: 3})
    board.advance(2**32 + 1)
    assert (board.read(FRAME_COUNTER), board.read(CLOCK_NS)) == (1, 1)
    assert headers(board) == [(2**32 - 2, 2**32 - 1, 0, 1), (2**32 - 1, 0, 0, 0), (0, 1, 0, 0)]


def test_the_gate_registers():
    board = running({GATE_DELAY: 2}, ppp_per_frame=30, dark_share=1)
    board.advance(10_000)
    for address, value in (GATE_INDEX, 0), (GATE_DATA, 0x80000001), (GATE_DATA, 0b0100), (COMMAND, APPLY_GATE):
        board.write(address, value)
    board.advance(40_000)
    frames = [record[3:] for record in struct.iter_unpack("<4I5s", board.read_fifo())]
    assert frames == [(0, b"\xff\xff\xff\xff\x0f")] * 3 + [(2, b"\x01\0\0\x80\x04"), (0, b"\x01\0\0\x80\x04")]


@pytest.mark.parametrize(("trigger", "after"), [(1, [(2, 60_000, 1, 0)]), (0, [])])
def test_a_trial_of_fixed_length(trigger, after):
    board = running({TRIGGER: trigger, TRIAL_FRAMES: 2})
    board.advance(50_000)
    assert headers(board) == [(0, 10_000, 0, 0), (1, 20_000, 0, 0)]
    board.advance(10_000)
    assert (headers(board), board.read(STATUS)) == (after, trigger)


@pytest.mark.parametrize(
    ("writes", "message"),
    [
        ([(0x54, 0)], "no register at 0x54"),
        ([(STATUS, 0)], "only be read"),
        ([(SEED_LOW, 2**32)], "32 bits"),
        ([(COMMAND, 9)], "not a command"),
        ([(GATE_INDEX, 2), (GATE_DATA, 0)], "gate has 2 words"),
        ([(TRIGGER, 2), (COMMAND, RUN)], "TRIGGER"),
        ([(WIDTH, 7), (COMMAND, RUN)], "reaches past"),
        ([(PERIOD_NS, 0), (COMMAND, RUN)], "cannot be 0"),
        ([(BIT_DEPTH, 17), (COMMAND, RUN)], "bit_depth"),
    ],
)
def test_a_bad_write_is_refused(writes, message):
    board = running({})
    with pytest.raises(InputError, match=message):
        for address, value in writes:
            board.write(address, value)
