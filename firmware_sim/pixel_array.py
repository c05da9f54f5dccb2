"""The pixels: each one's gain and dark rate, and the frames that they make of a scene."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from photonpipe.errors import InputError
from photonpipe.kernels import F64, I64, U16, U32, Bools, kernel
from photonpipe.limits import MAX_BLOCK_EVENTS
from photonpipe.pixelmap.mapping import Region, parse_region
from photonpipe.sources.block import Shape

from .arrivals import Line, lay_out
from .detection import Physics, Workspace, expose
from .generator import CERTAIN, PHOTON, draw, draws
from .jot import jot_tables
from .options import Setup, as_numbers
from .scenes import Script, Showing

MAX_RATE = 32
"""Arrivals a subframe, past which a pixel is as good as always on."""
MAX_FRAME_ARRIVALS = 1 << 26
MAX_DEAD_SUBFRAMES = 1 << 16
MAX_RUN_EVENTS = 1 << 20
MAX_RUN_FRAMES = 1 << 16
MAX_RUN_DRAWS = 1 << 23
"""Bounds the time of one `expose` where few photons become events, as behind a closed gate."""

_HOT, _DEAD, _GAIN, _DARK = range(4)


class Light(NamedTuple):
    """What a scene adds to the background: stretch `i` of the line belongs to `pixels[i]`."""

    line: Line
    pixels: U32


@kernel
def _project(levels: NDArray[Any], white: int, scale: int, top: int, left: int, white_rates: I64) -> tuple[I64, U32]:
    """The rate and index of each pixel that a picture lights. Its corner may lie outside the region."""
    height, width, channels = white_rates.shape
    rates, pixels = np.empty(levels.size * scale**2, np.int64), np.empty(levels.size * scale**2, np.uint32)
    count = 0
    for row in range(max(top, 0), min(top + levels.shape[0] * scale, height)):
        line = levels[(row - top) // scale]
        for cell in range(len(line)):
            for column in range(max(left + cell * scale, 0), min(left + (cell + 1) * scale, width)):
                for channel in range(channels):
                    if line[cell, channel]:
                        rates[count] = line[cell, channel] * white_rates[row, column, channel] // white
                        pixels[count] = (row * width + column) * channels + channel
                        count += 1
    return rates[:count], pixels[:count]


class PixelArray:
    """The pixels of the region. `hot`, `dead`, `gain` and `dark_rate_hz` hold the truth about each, in pixel order."""

    def __init__(self, setup: Setup, script: Script) -> None:
        self._setup, self._script = setup, script
        self.region = _region(setup, script.array_shape)
        self.shape: Shape = (self.region[2], self.region[3], script.array_shape[2])
        self.dead = self._faulty(_DEAD, setup.dead_share, setup.dead_mask)
        self.hot = self._faulty(_HOT, setup.hot_share, setup.mask) & ~self.dead
        self.gain = self._spread(_GAIN, setup.gain_spread)
        self.dark_rate_hz = self._median_dark_rates() * self._spread(_DARK, setup.dark_spread)
        self.dark_rate_hz[self.hot] *= setup.hot_factor
        self.alive = ~self.dead
        self._physics = _physics(setup, self.shape)

        scenes = setup.scenes if isinstance(setup.scenes, str) else ""
        black_share = {"dark": 0.0, "flat": 1.0}.get(scenes, setup.dark_share)
        light = setup.detected_ppp * self.gain
        background = self._fixed_point(light * black_share + self.dark_rate_hz * (setup.exposure_ns / 1e9))
        white_rates = self._fixed_point(light * (0.0 if scenes == "dark" else 1 - black_share))
        lit_pixels = script.pictures.levels[0].size * script.scale**2
        brightest = background.sum(dtype=float) + min(white_rates.sum(dtype=float), lit_pixels * int(white_rates.max()))
        frame_arrivals = brightest / PHOTON * setup.subframes
        if frame_arrivals > MAX_FRAME_ARRIVALS:
            raise InputError(f"emulator: a frame would take over {MAX_FRAME_ARRIVALS:,} photons. Lower ppp_per_frame.")
        self._run_frames = int(np.clip(MAX_RUN_DRAWS / (frame_arrivals + setup.subframes), 1, MAX_RUN_FRAMES))
        self._background = Line(*lay_out(background))
        self._white_rates = white_rates.reshape(self.shape)
        self.blank = Light(Line(*lay_out(np.zeros(0, np.int64))), np.zeros(0, np.uint32))
        self._photon_key = draw(setup.seed, 0)
        self._ended_at: tuple[int, int, int] | None = None
        self._work = _workspace(self._physics, len(background))

    def light(self, showing: Showing) -> Light:
        if showing.scene is None:
            return self.blank
        levels, white, _ = self._script.pictures
        top, left = showing.row - self.region[0], showing.column - self.region[1]
        rates, pixels = _project(levels[showing.scene], white, self._script.scale, top, left, self._white_rates)
        return Light(Line(*lay_out(rates)), pixels)

    def expose(
        self, light: Light, enabled: Bools, trial: int, origin: int, first: int, frames: int, events: int
    ) -> tuple[U32, U32, U16 | None]:
        """Up to `frames` frames from `first` on, but only as many as bring `events`. `light` came on at `origin`."""
        work = self._work
        key = draw(self._photon_key, self._setup.first_trial + trial)
        # The last frame may light every pixel, and must still fit a block.
        events = max(1, min(events, MAX_RUN_EVENTS, MAX_BLOCK_EVENTS - len(enabled)))
        frames = min(frames, self._run_frames)
        resumes = self._ended_at == (trial, origin, first)
        done = expose(
            self._physics, self._background, *light, enabled, key, origin, first, resumes, frames, events, work
        )
        self._ended_at = trial, origin, first + done
        found = work.offsets[done]
        counts = work.counts[:found].copy() if len(work.counts) else None
        return work.offsets[: done + 1].copy(), work.pixels[:found].copy(), counts

    def _crop(self, whole: NDArray[Any]) -> NDArray[Any]:
        top, left, height, width = self.region
        return whole.reshape(self._script.array_shape)[top : top + height, left : left + width].ravel()

    def _draws(self, purpose: int) -> I64:
        key = draw(draw(self._setup.chip_seed, 2), purpose)
        return self._crop(draws(key, int(np.prod(self._script.array_shape))))

    def _faulty(self, purpose: int, share: float, mask: Any) -> Bools:
        if mask is None:
            return self._draws(purpose) % CERTAIN < round(share * CERTAIN)
        if not isinstance(mask, str):
            return self._whole_map(mask, "a mask").astype(np.bool_)
        from photonpipe.pixelmap.calibration_file import load_calibration  # h5py is slow to import.

        return self._whole_map(load_calibration(mask, self._script.array_shape).bad, mask).astype(np.bool_)

    def _spread(self, purpose: int, spread: float) -> F64:
        """1 + spread * z, where z is the sum of three uniform numbers: a bell with a deviation of one."""
        bits = self._draws(purpose)
        total = sum(bits >> shift & ((1 << 21) - 1) for shift in (0, 21, 42))
        return np.maximum(1 + spread * ((total + 1.5) / 2**20 - 3), 0.0)

    def _median_dark_rates(self) -> F64 | float:
        dark_map = self._setup.dark_map
        return self._setup.dark_rate_hz if dark_map is None else self._whole_map(dark_map, "dark_map")

    def _whole_map(self, value: Any, option: str) -> F64:
        array, shape = np.atleast_3d(as_numbers(value, option)), self._script.array_shape
        if array.shape not in (shape, (*shape[:2], 1)):
            raise InputError(f"emulator: {option} is {array.shape}, but the sensor {shape}. Set height and width.")
        return self._crop(np.broadcast_to(array, shape)).astype(np.float64)

    def _fixed_point(self, photons_per_frame: F64) -> I64:
        rates = np.minimum(photons_per_frame / self._setup.subframes, MAX_RATE)
        return np.where(self.dead, 0, np.rint(rates * PHOTON)).astype(np.int64)


def _region(setup: Setup, shape: Shape) -> Region:
    try:
        top, left, height, width = (0, 0, *shape[:2]) if setup.region is None else parse_region(setup.region)
    except InputError as error:
        raise InputError(str(error).replace("--roi", "emulator: region", 1)) from None
    if top + height > shape[0] or left + width > shape[1]:
        raise InputError(f"emulator: region {setup.region} reaches past the {shape[0]}x{shape[1]} sensor. Shrink it.")
    return top, left, height, width


def _physics(setup: Setup, shape: Shape) -> Physics:
    dead_subframes = round(setup.dead_time_s * 1e9) * setup.subframes // setup.period_ns
    if dead_subframes > MAX_DEAD_SUBFRAMES:
        raise InputError(f"emulator: dead_time_s spans over {MAX_DEAD_SUBFRAMES:,} subframes. Shorten it.")
    false_rates = pass_chance = np.zeros(0, np.int64)
    if setup.read_noise > 0 or setup.threshold > 1:
        false_rate, pass_chance = jot_tables(setup.read_noise, setup.threshold)
        false_rates = np.full(np.prod(shape), false_rate, np.int64)
    crosstalk, afterpulsing = round(setup.crosstalk * CERTAIN), round(setup.afterpulsing * CERTAIN)
    false_ones = Line(*lay_out(false_rates))
    if int(false_ones.ends[-1]) * setup.subframes > MAX_FRAME_ARRIVALS * PHOTON:
        raise InputError(f"emulator: a frame would hold over {MAX_FRAME_ARRIVALS:,} false ones. Lower bit_depth.")
    return Physics(*shape[1:], setup.subframes, dead_subframes, crosstalk, afterpulsing, pass_chance, false_ones)


def _workspace(physics: Physics, pixels: int) -> Workspace:
    # The kernels write one entry past the end of a list before they know whether to keep it.
    events, is_summed = MAX_RUN_EVENTS + pixels + 1, physics.subframes > 1
    return Workspace(
        gaps=np.empty(256, np.int64),
        charge=np.zeros(pixels, np.uint8),
        struck=np.empty(pixels + 1, np.uint32),
        trapped=np.empty(pixels, np.uint32),
        trapped_count=np.zeros(1, np.int64),
        blind_until=np.zeros(pixels if physics.dead_subframes else 0, np.int64),
        sums=np.zeros(pixels if is_summed else 0, np.uint16),
        offsets=np.zeros(MAX_RUN_FRAMES + 1, np.uint32),
        pixels=np.empty(events, np.uint32),
        counts=np.empty(events if is_summed else 0, np.uint16),
    )
