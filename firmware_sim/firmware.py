"""The emulator as a host sees an FPGA: 32-bit registers and a FIFO of bytes, on a clock that the caller advances."""

import struct
from enum import IntEnum, IntFlag
from typing import Any

import numpy as np

from photonpipe.errors import InputError
from photonpipe.sources.block import Block
from photonpipe.sources.events import pack_frames, to_dense
from photonpipe.sources.source import Gate, Stop

from .options import read_setup
from .source import Emulator

WORD = 1 << 32
FRAME_HEADER = struct.Struct("<4I")
"""The frame counter, the clock at the frame's end, the trial, and its `FrameFlag`s."""


class Register(IntEnum):
    """Byte addresses. Those from PERIOD_NS to FIFO_DEPTH are latched by `Command.RUN`."""

    COMMAND = 0x00
    STATUS = 0x04
    FRAME_COUNTER = 0x08
    CLOCK_NS = 0x0C
    FIFO_LEVEL = 0x10
    FIFO_LOST = 0x14
    GATE_INDEX = 0x18
    GATE_DATA = 0x1C
    PERIOD_NS = 0x20
    EXPOSURE_NS = 0x24
    REGION_TOP = 0x28
    REGION_LEFT = 0x2C
    REGION_HEIGHT = 0x30
    REGION_WIDTH = 0x34
    BIT_DEPTH = 0x38
    TRIGGER = 0x3C
    TRIAL_FRAMES = 0x40
    GATE_DELAY = 0x44
    SEED_LOW = 0x48
    SEED_HIGH = 0x4C
    FIFO_DEPTH = 0x50


class Command(IntEnum):
    HALT = 0
    RUN = 1
    NEXT_TRIAL = 2
    APPLY_GATE = 3
    CLEAR_OVERFLOW = 4


class Status(IntFlag):
    RUNNING = 1
    FIFO_READY = 2
    OVERFLOW = 4


class FrameFlag(IntFlag):
    AFTER_LOSS = 1
    NEW_GATE = 2


_REGION = Register.REGION_TOP, Register.REGION_LEFT, Register.REGION_HEIGHT, Register.REGION_WIDTH
_TRIGGERS = "none", "decision"


class Firmware:
    """Takes the emulator's name and options, which give the registers their values at power-on."""

    def __init__(self, name: str = "emulator", **options: Any) -> None:
        self._name, self._setup = name, read_setup(name, options)
        setup = self._setup
        self._emulator = Emulator(name, setup)
        self._settings = dict(zip(_REGION, self._emulator.array.region, strict=True)) | {
            Register.PERIOD_NS: setup.period_ns,
            Register.EXPOSURE_NS: setup.exposure_ns,
            Register.BIT_DEPTH: setup.bit_depth,
            Register.TRIGGER: _TRIGGERS.index(setup.trigger),
            Register.TRIAL_FRAMES: setup.trial_frames or 0,
            Register.GATE_DELAY: setup.gate_delay_frames,
            Register.SEED_LOW: setup.seed % WORD,
            Register.SEED_HIGH: setup.seed // WORD,
            Register.FIFO_DEPTH: setup.fifo_frames,
            Register.GATE_INDEX: 0,
        }
        self._reset()

    def advance(self, time_ns: int) -> None:
        if time_ns < 0:
            raise InputError(f"{self._name}: time cannot advance by {time_ns} ns. Give 0 or more.")
        self._now_ns += int(time_ns) if self._is_running else 0

    def read(self, address: int) -> int:
        register = self._register(address)
        waiting, lost = self._waiting(), self._all_lost()
        status = (
            Status.RUNNING * self._is_running
            | Status.FIFO_READY * (waiting > 0)
            | Status.OVERFLOW * (lost > self._acknowledged)
        )
        values = self._settings | {
            Register.STATUS: status,
            Register.FRAME_COUNTER: self._next_frame + waiting,
            Register.CLOCK_NS: self._now_ns,
            Register.FIFO_LEVEL: min(waiting, self._emulator.setup.fifo_frames),
            Register.FIFO_LOST: lost,
        }
        return values.get(register, 0) % WORD

    def write(self, address: int, value: int) -> None:
        register, value = self._register(address), int(value)
        if not 0 <= value < WORD:
            raise InputError(f"{self._name}: {register.name} holds 32 bits, which {value} does not fit.")
        if register is Register.COMMAND:
            self._obey(value)
        elif register is Register.GATE_DATA:
            if (index := self._settings[Register.GATE_INDEX]) >= len(self._gate):
                raise InputError(f"{self._name}: the gate has {len(self._gate)} words. Set GATE_INDEX below that.")
            self._gate[index] = value
            self._settings[Register.GATE_INDEX] += 1
        elif register in self._settings:
            self._settings[register] = value
        else:
            raise InputError(f"{self._name}: {register.name} can only be read.")

    def read_fifo(self) -> bytes:
        """Empty the FIFO. Each frame is a `FRAME_HEADER` and then its pixels."""
        records: list[bytes] = []
        while self._is_running and (block := self._take()):
            records += self._records(block)
        return b"".join(records)

    def _register(self, address: int) -> Register:
        try:
            return Register(address)
        except ValueError:
            raise InputError(f"{self._name}: there is no register at {address:#x}. See `Register`.") from None

    def _reset(self) -> None:
        self._is_running = False
        self._now_ns = self._next_frame = self._trial = self._lost = self._acknowledged = 0
        self._gate = np.full(-(-self._emulator.sensor.pixels // 32), WORD - 1, "<u4")

    def _obey(self, command: int) -> None:
        if command == Command.RUN:
            self._run()
        elif command == Command.HALT:
            self._lost, self._next_frame = self._all_lost(), self.read(Register.FRAME_COUNTER)
            self._is_running = False
        elif command == Command.CLEAR_OVERFLOW:
            self._acknowledged = self._all_lost()
        elif command == Command.APPLY_GATE:
            lit = np.unpackbits(self._gate.view(np.uint8), count=self._emulator.sensor.pixels, bitorder="little")
            self._emulator.control(Gate(self._trial, lit.view(np.bool_)))
        elif command != Command.NEXT_TRIAL:
            raise InputError(f"{self._name}: {command} is not a command. See `Command`.")
        elif self._is_running and self._emulator.sensor.triggered:
            self._lost = self._all_lost()
            self._emulator.control(Stop(self._trial, 0))
            self.read_fifo()

    def _waiting(self) -> int:
        return self._emulator.waiting_frames() if self._is_running else 0

    def _all_lost(self) -> int:
        return self._lost + max(self._waiting() - self._emulator.setup.fifo_frames, 0)

    def _run(self) -> None:
        settings = self._settings
        if settings[Register.TRIGGER] >= len(_TRIGGERS):
            raise InputError(f"{self._name}: TRIGGER cannot be {settings[Register.TRIGGER]}. Write 0 or 1.")
        setup = self._setup.retimed(
            settings[Register.PERIOD_NS],
            settings[Register.EXPOSURE_NS],
            region=tuple(settings[register] for register in _REGION),
            bit_depth=settings[Register.BIT_DEPTH],
            trigger=_TRIGGERS[settings[Register.TRIGGER]],
            trial_frames=settings[Register.TRIAL_FRAMES] or None,
            gate_delay_frames=settings[Register.GATE_DELAY],
            seed=settings[Register.SEED_HIGH] * WORD + settings[Register.SEED_LOW],
            fifo_frames=settings[Register.FIFO_DEPTH],
            paced=True,
        )
        self._emulator = Emulator(self._name, setup, lambda: self._now_ns)
        self._reset()
        self._is_running = True
        self._take()  # A trial's clock starts at its first read.

    def _take(self) -> Block | None:
        if block := self._emulator.read(0):
            self._next_frame, self._trial = block.end_frame, block.trial + block.last
            self._lost += block.lost
            self._is_running = self._emulator.sensor.triggered or not block.last
        return block

    def _records(self, block: Block) -> list[bytes]:
        setup, pixels = self._emulator.setup, self._emulator.sensor.pixels
        if setup.bit_depth == 1:
            frames = pack_frames(block.offsets, block.pixels, pixels)
        else:
            frames = to_dense(block, pixels).astype("u1" if setup.bit_depth <= 8 else "<u2")
        flags = FrameFlag.AFTER_LOSS * (block.lost > 0) | FrameFlag.NEW_GATE * (block.gate is not None)
        records = []
        for index, frame in enumerate(frames):
            counter, clock_ns = block.first_frame + index, block.due_ns + index * setup.period_ns
            header = FRAME_HEADER.pack(counter % WORD, clock_ns % WORD, block.trial % WORD, 0 if index else flags)
            records.append(header + frame.tobytes())
        return records
