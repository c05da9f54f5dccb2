"""The wire format, as docs/wire.md specifies it. Whatever is decoded here is checked before it is believed."""

import math
import struct

import msgspec
import numpy as np

from ..errors import InputError, SourceError
from ..kernels import Bools
from ..limits import MAX_BLOCK_EVENTS, MAX_BLOCK_FRAMES
from ..sources.block import UNKNOWN, Block, Sensor
from ..sources.events import pack_frames, packed_events

VERSION = 1
DEFAULT_ENDPOINT = "tcp://127.0.0.1:5555"
TIMEOUT_S = 10.0
KEEP_ALIVE_S = 0.25
NO_LIMIT = (1 << 63) - 1

HELLO, WELCOME, ERROR, ALIVE, PING, LIMIT, CREDIT, STOP, GATE, BLOCK, END, BYE = range(1, 13)
_LAST, _COUNTS, _PACKED, _GATED = 1, 2, 4, 8

_SHORT = struct.Struct("<2sBBIqq")
_BLOCK = struct.Struct("<2sBBIqqIIiIqqddqq")
_MAGIC = b"PP"
_WORD = np.dtype("<u4")


def encode(kind: int, run: int, first: int = 0, second: int = 0, tail: bytes = b"") -> bytes:
    return _SHORT.pack(_MAGIC, VERSION, kind, run, first, second) + tail


def decode(message: bytes) -> tuple[int, int, int, int]:
    """The kind, the run and the two numbers that every message starts with."""
    if len(message) < _SHORT.size or not message.startswith(_MAGIC):
        raise SourceError("the other end does not speak photonpipe's wire format.")
    _, version, kind, run, first, second = _SHORT.unpack_from(message)
    if version != VERSION:
        raise SourceError(f"the two ends speak wire versions {version} and {VERSION}. Upgrade the older one.")
    return kind, run, first, second


def tail(message: bytes) -> bytes:
    return message[_SHORT.size :]


def decode_sensor(message: bytes) -> Sensor:
    try:
        return msgspec.json.decode(tail(message), type=Sensor)
    except (msgspec.DecodeError, UnicodeError, RecursionError, InputError) as error:
        raise SourceError(f"the server's description of its sensor is unusable ({error}).") from None


def encode_gate(lit: Bools) -> bytes:
    return np.packbits(lit, bitorder="little").tobytes()


def decode_gate(data: bytes, pixel_count: int) -> Bools:
    if len(data) != -(-pixel_count // 8):
        raise SourceError("a gate does not have one bit a pixel.")
    return np.unpackbits(np.frombuffer(data, np.uint8), count=pixel_count, bitorder="little").view(np.bool_)


def encode_block(block: Block, run: int, sensor: Sensor, sent_ns: int) -> bytes:
    """A checked block as events or, where that is smaller, as packed bits."""
    frames, events, flags = len(block.offsets) - 1, len(block.pixels), _LAST * block.last
    body = [block.offsets.data, block.pixels.data]
    if block.counts is not None:
        flags |= _COUNTS
        body.append(block.counts.data)
    elif events > 8 and sensor.binary and 4 * (frames + 1 + events) > frames * -(-sensor.pixels // 8):
        flags |= _PACKED
        body = [pack_frames(block.offsets, block.pixels, sensor.pixels).data]
    if block.gate is not None:
        flags |= _GATED
        body.append(memoryview(encode_gate(block.gate)))
    header = _BLOCK.pack(
        *(_MAGIC, VERSION, BLOCK, run, block.trial, block.first_frame, frames, events, block.truth, flags),
        *(block.lost, block.skipped, block.exposure_s, block.pause_s, block.due_ns, sent_ns),
    )
    return b"".join([header, *body])


def decode_block(message: bytes, pixel_count: int, clock_offset_ns: int = 0) -> Block:
    """The header is checked here, and the events by `check_block`. The offset is the server's clock less ours."""
    if len(message) < _BLOCK.size:
        raise SourceError("a block is cut short.")
    _, _, _, _, trial, first, frames, events, truth, flags, lost, skipped, exposure_s, pause_s, due_ns, sent_ns = (
        _BLOCK.unpack_from(message)
    )
    frame_bytes = -(-pixel_count // 8)
    words = frames + 1 + events
    end = _BLOCK.size + (
        frames * frame_bytes if flags & _PACKED else 4 * words + (2 * events if flags & _COUNTS else 0)
    )
    if not (
        len(message) == end + (frame_bytes if flags & _GATED else 0)
        and frames <= MAX_BLOCK_FRAMES
        and events <= MAX_BLOCK_EVENTS
        and (trial | lost | skipped) >= 0
        and lost + skipped <= first < 1 << 62
        and truth >= UNKNOWN
        and 0 <= exposure_s < math.inf
        and 0 <= pause_s < math.inf
    ):
        raise SourceError("a block's header is out of range, or does not fit its length.")
    # A copy, since numba would stop to compile each kernel again for arrays that are read-only.
    body, counts = bytearray(message), None
    if flags & _PACKED:
        packed = np.frombuffer(body, np.uint8, frames * frame_bytes, _BLOCK.size).reshape(frames, frame_bytes)
        if np.bitwise_count(packed).sum(dtype=np.int64) > events:
            raise SourceError("a packed block holds more photons than its header says.")
        offsets, pixels = packed_events(packed)
    else:
        numbers = np.frombuffer(body, _WORD, words, _BLOCK.size)
        offsets, pixels = numbers[: frames + 1], numbers[frames + 1 :]
        if flags & _COUNTS:
            counts = np.frombuffer(body, "<u2", events, end - 2 * events)
    gate = decode_gate(message[end:], pixel_count) if flags & _GATED else None
    due_ns, sent_ns = due_ns and due_ns - clock_offset_ns, sent_ns - clock_offset_ns
    last = bool(flags & _LAST)
    return Block(
        trial, first, offsets, pixels, counts, exposure_s, truth, last, lost, skipped, pause_s, gate, due_ns, sent_ns
    )
