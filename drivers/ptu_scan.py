"""A PTU scan: markers among the photons say where each line and each frame begins and ends."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from photonpipe.errors import InputError
from photonpipe.kernels import I64, U32, lean_kernel
from photonpipe.limits import MAX_BLOCK_EVENTS
from photonpipe.sources.block import Sensor

from .format import Progress, Totals, warn
from .ptu_records import PIECE_RECORDS, Records
from .time_tags import TagReader, Tags, trimmed

# What the decoder remembers from one piece of the file to the next.
_FRAME, _ROW, _PHOTONS, _IS_RESUMED = range(4)


class Geometry(NamedTuple):
    height: int
    width: int
    start_mask: int
    stop_mask: int
    frame_mask: int
    """0 where no marker ends a frame, and a frame is then `height` lines."""
    pixel_ticks: int
    """0 where the header has none, and a pixel then takes its share of each line."""
    is_bidirectional: bool
    swing: float
    """For a resonant mirror, its phase in radians at the end of a line, and 0 for a linear scan."""
    stray_lines: int
    """The lines of a frame that was under way when the measurement began."""
    frame_ticks: int


def find_geometry(records: Records) -> Geometry | None:
    """From the header and the first few frames' markers. None for a point measurement, which has no line markers."""
    header, tags = records.header, records.header.tags
    bits = (tags.get(f"ImgHdr_{name}", 0) for name in ("LineStart", "LineStop", "Frame"))
    start_mask, stop_mask, frame_mask = (1 << (bit - 1) if 0 < bit <= 8 else 0 for bit in bits)
    if not start_mask or header.measurement_ndim == 1:
        return None
    height = header.lines_in_frame
    line_ticks: list[int] = []
    frame_ends: list[int] = []
    last_tick = 0
    for piece, shift in records.pieces():
        for record in piece[piece["marker"] != 0]:
            last_tick = shift + int(record["time"])
            if record["marker"] & frame_mask and line_ticks:
                frame_ends.append(len(line_ticks))
            if record["marker"] & start_mask:
                line_ticks.append(last_tick)
        if len(line_ticks) > (frame_ends[0] + height if frame_ends else 4 * height):
            break
    if not line_ticks:
        return None
    stray_lines = frame_ends[0] if frame_ends and frame_ends[0] < min(height, len(line_ticks)) else 0
    next_frame = next((end for end in frame_ends if end > stray_lines), stray_lines + height)
    frame_ticks = (line_ticks[next_frame] if next_frame < len(line_ticks) else last_tick) - line_ticks[stray_lines]
    return Geometry(
        height,
        header.pixels_in_line,
        start_mask,
        stop_mask,
        frame_mask if frame_ends and header.measurement_ndim == 3 else 0,
        min(header.global_pixel_time, 1 << 36) if tags.get("ImgHdr_TimePerPixel", 0) > 0 else 0,
        header.is_bidirectional,
        math.asin(tags.get("ImgHdr_SinCorrection", 0) / 100),
        stray_lines,
        max(frame_ticks, 1),
    )


@lean_kernel
def _time(record: Any) -> int:
    """Signed, since numba makes a float of an unsigned and a signed integer."""
    return int(np.int64(record["time"]))


@lean_kernel
def _column(elapsed: int, line_ticks: int, row: int, scan: Geometry) -> int:
    """floor(width * x), or -1 outside the line. x is the share of the line's time that has passed, counted from the
    other end on a line that runs back, and for a resonant mirror 1/2 + sin((2x - 1) * swing) / (2 sin swing)."""
    if scan.is_bidirectional and row % 2:
        elapsed = line_ticks - 1 - elapsed
    if not 0 <= elapsed < line_ticks:
        return -1
    if scan.swing:
        share = 0.5 + 0.5 * math.sin((2 * elapsed / line_ticks - 1) * scan.swing) / math.sin(scan.swing)
        return min(max(int(share * scan.width), 0), scan.width - 1)
    return min(int(elapsed * float(scan.width) / line_ticks), scan.width - 1)


@lean_kernel
def _place_lines(
    records: NDArray[Any], shift: int, scan: Geometry, channel: int, state: I64, frames: I64, ticks: I64, pixels: U32
) -> tuple[int, int]:
    """List the photons of the lines that end among the records. Gives the record to resume at, and how many.

    That record is the start of the line that is still open, or else the last. It is seen again, to hand the time on.
    """
    found, opened = 0, 0 if state[_IS_RESUMED] == 2 else -1
    for index in range(1 if state[_IS_RESUMED] else 0, len(records)):
        marker = records[index]["marker"]
        if not marker:
            state[_PHOTONS] += opened < 0 and records[index]["channel"] >= 0
            continue
        if opened >= 0 and marker & (scan.stop_mask | scan.start_mask):
            start, row = _time(records[opened]), state[_ROW]
            line_ticks = scan.pixel_ticks * scan.width or _time(records[index]) - start
            for record in records[opened:index]:
                if record["channel"] >= 0:
                    state[_PHOTONS] += 1
                    column = _column(_time(record) - start, line_ticks, row, scan)
                    if column >= 0 and 0 <= row < scan.height and (channel < 0 or channel == record["channel"]):
                        frames[found], ticks[found] = state[_FRAME], _time(record) + shift
                        pixels[found] = row * scan.width + column
                        found += 1
            opened, state[_ROW] = -1, row + 1
        if state[_ROW] > 0 and (marker & scan.frame_mask or (not scan.frame_mask and state[_ROW] == scan.height)):
            state[_FRAME], state[_ROW] = state[_FRAME] + 1, 0
        if marker & scan.start_mask:
            opened = index
    state[_IS_RESUMED] = 2 if opened >= 0 else 1
    return opened if opened >= 0 else len(records) - 1, found


class ScanReader(TagReader):
    """Its frames are the scan's own, unless a period is given. Then they are cut by time, like any other tags."""

    def __init__(self, records: Records, scan: Geometry, frame_period_s: float | None, channel: int | None) -> None:
        self._records, self._scan, self._channel = records, scan, -1 if channel is None else channel
        self._by_scan = frame_period_s is None
        period_s = scan.frame_ticks * records.tick_s if frame_period_s is None else frame_period_s
        sensor = Sensor(
            name=str(records.path), height=scan.height, width=scan.width, binary=False, frame_period_s=period_s
        )
        # Cut by the scan, a photon's tick is its frame's number.
        super().__init__(sensor, period_s if self._by_scan else records.tick_s)
        self.cut_short = records.cut_short
        self._end_tick = 0
        if scan.stray_lines:
            warn(records.path, f"it begins within a frame, whose last {scan.stray_lines:,} lines are left out.")

    def tags(self) -> Iterator[Tags]:
        state = np.array([0, -self._scan.stray_lines, 0, 0], np.int64)
        first, first_tick, size, placed = 0, None, PIECE_RECORDS, 0
        while True:
            piece, shift = self._records.decode(first, size, first_tick)
            frames, ticks = np.empty((2, len(piece)), np.int64)
            pixels = np.empty(len(piece), np.uint32)
            resume, found = _place_lines(piece, shift, self._scan, self._channel, state, frames, ticks, pixels)
            placed += found
            yield trimmed(frames if self._by_scan else ticks, pixels, found)
            if first + size >= self._records.count:
                break
            first, first_tick = first + resume, shift + int(piece["time"][resume])
            size = size if resume else 2 * size
            if size > MAX_BLOCK_EVENTS:
                raise InputError(f"{self.sensor.name}: the line at record {first:,} never ends. Check ImgHdr_LineStop.")
        self.unplaced = int(state[_PHOTONS] + np.count_nonzero(piece["channel"][resume + 1 :] >= 0)) - placed
        self._end_tick = shift + int(piece["time"][-1])
        is_whole = state[_ROW] >= self._scan.height
        self.last_tick = int(state[_FRAME]) + int(is_whole) - 1 if self._by_scan else self._end_tick
        if self._by_scan and state[_ROW] > 0 and not is_whole:
            self.cut_short = True
            warn(
                self.sensor.name, f"its last frame is left out: it has {state[_ROW]:,} of {self._scan.height:,} lines."
            )

    def totals(self, progress: Progress) -> Totals:
        totals = super().totals(progress)
        return Totals(totals.frames, totals.photons, self._end_tick * self._records.tick_s)

    def _final_count(self, lit_frames: int, origin: int) -> int:
        return self.last_tick + 1 if self._by_scan else super()._final_count(lit_frames, origin)
