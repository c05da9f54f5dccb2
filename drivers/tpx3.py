"""Timepix3's .tpx3: chunks of little-endian 64-bit words, each chunk from one chip."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from photonpipe.errors import InputError
from photonpipe.kernels import I64, U32, lean_kernel
from photonpipe.sources.block import Sensor

from .format import Format, Match, starts_with, warn
from .time_tags import TagReader, Tags, trimmed

TICK_S = 1.5625e-9
_MAGIC = int.from_bytes(b"TPX3", "little")
_HIT, _GLOBAL_TIME_LOW = 0xB, 0x44
_WRAP = 1 << 34
"""The ticks in one turn of the clock, 26.84 s."""
_PIECE_WORDS = 1 << 16
_SURVEY_WORDS = 1 << 22
_UNSET = -1 << 62
# What the decoder remembers from one piece of the file to the next.
_WORDS_LEFT, _CHIP, _CLOCK = range(3)


@lean_kernel
def _pixel(address: int, chip: int, is_quad: bool) -> int:
    """In a quad, chip 3 is at the top left, 0 beside it, and 2 and 1 below them, each turned by 180 degrees."""
    column, row = ((address & 0xFE00) >> 8) + ((address & 4) >> 2), ((address & 0x1F8) >> 1) + (address & 3)
    if not is_quad:
        return row * 256 + column
    if chip == 1 or chip == 2:
        column, row = 255 - column, 511 - row
    return row * 512 + column + 256 * (chip < 2)


@lean_kernel
def _only_chip(words: I64) -> int:
    """The chip of all the chunks, or -1 if there are several."""
    index = 0
    while index < len(words) and words[index] & 0xFFFFFFFF == _MAGIC:
        if (words[index] ^ words[0]) >> 32 & 0xFF:
            return -1
        index += 1 + (words[index] >> 48 & 0xFFFF) // 8
    return int(words[0] >> 32 & 0xFF)


@lean_kernel
def _decode(words: I64, state: I64, lone_chip: int, ticks: I64, pixels: U32) -> tuple[int, int]:
    """List the hits. Gives the words taken, which are fewer than all at a bad header, and the hits found.

    A hit's time is (SPIDR * 2^14 + ToA) * 16 - FToA, in whichever turn of the clock puts it between a quarter of a
    turn before the last time seen and three quarters after. Global time words carry the clock through the dark.
    """
    left, chip, clock = state[_WORDS_LEFT], state[_CHIP], state[_CLOCK]
    found = 0
    for index, word in enumerate(words):
        if left == 0:
            chip, size = word >> 32 & 0xFF, word >> 48 & 0xFFFF
            if word & 0xFFFFFFFF != _MAGIC or size % 8 or (chip != lone_chip if lone_chip >= 0 else chip > 3):
                return index, found
            left = size // 8
            continue
        left -= 1
        is_hit = word >> 60 & 0xF == _HIT
        if is_hit:
            time = ((word & 0xFFFF) << 14 | word >> 30 & 0x3FFF) * 16 - (word >> 16 & 0xF)
        elif word >> 56 == _GLOBAL_TIME_LOW:
            time = (word >> 16 & 0xFFFFFFFF) * 16
        else:
            continue
        clock = time if clock == _UNSET else clock + ((time - clock + _WRAP // 4) & (_WRAP - 1)) - _WRAP // 4
        if is_hit:
            ticks[found], pixels[found] = clock, _pixel(word >> 44 & 0xFFFF, chip, lone_chip < 0)
            found += 1
    state[_WORDS_LEFT], state[_CHIP], state[_CLOCK] = left, chip, clock
    return len(words), found


class Tpx3Reader(TagReader):
    # Each chip's hits are buffered apart, and a busy one's can come long after a quiet one's.
    lookahead_tags = 1 << 21
    starts_at_zero = False

    def __init__(self, path: Path, frame_period_s: float | None, quad: bool) -> None:
        """A file that starts with chunks of one chip alone is 256x256, unless `quad` says otherwise."""
        if not starts_with(path, b"TPX3") or path.stat().st_size < 8:
            raise InputError(f"{path}: it does not start with a TPX3 header. Check the path and --format.")
        self._path = path
        self._lone_chip = -1 if quad else _only_chip(self._words(0, _SURVEY_WORDS))
        side = 512 if self._lone_chip < 0 else 256
        sensor = Sensor(name=str(path), height=side, width=side, binary=False, frame_period_s=frame_period_s)
        super().__init__(sensor, TICK_S)

    def tags(self) -> Iterator[Tags]:
        state, position = np.array([0, 0, _UNSET], np.int64), 0
        while len(words := self._words(position, _PIECE_WORDS)):
            ticks, pixels = np.empty(len(words), np.int64), np.empty(len(words), np.uint32)
            taken, found = _decode(words, state, self._lone_chip, ticks, pixels)
            position += taken
            if taken < len(words):
                raise self._bad_header(int(words[taken]), 8 * position)
            yield trimmed(ticks, pixels, found)
        spare_bytes = self._path.stat().st_size % 8
        if state[_WORDS_LEFT] or spare_bytes:
            self.cut_short = True
            missing_bytes = 8 * max(state[_WORDS_LEFT], 1) - spare_bytes
            warn(self._path, f"it is cut short: at least {missing_bytes:,} bytes of its last chunk are missing.")

    def _words(self, first: int, most: int) -> I64:
        count = max(0, min(most, self._path.stat().st_size // 8 - first))
        return np.fromfile(self._path, "<i8", count, offset=8 * first)

    def _bad_header(self, word: int, offset: int) -> InputError:
        chip = word >> 32 & 0xFF
        if word & 0xFFFFFFFF != _MAGIC or (word >> 48) % 8:
            return InputError(f"{self._path}: no chunk starts at byte {offset:,}, where one is due. Copy it again.")
        if chip > 3:
            return InputError(f"{self._path}: it has a chip {chip}. Only a single chip or a quad can be read.")
        return InputError(f"{self._path}: a second chip appears at byte {offset:,}. Read it with --set quad=true.")


def _open(path: Path, *, frame_period_s: float | None = None, quad: bool = False) -> Tpx3Reader:
    return Tpx3Reader(path, frame_period_s, quad)


def _recognise(path: Path) -> Match:
    return Match.CERTAIN if starts_with(path, b"TPX3") else Match.NO


FORMAT = Format("Timepix3 hits", _recognise, _open)
