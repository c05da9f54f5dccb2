"""What an emulated Pi Imaging SPAD512 answers to each command. It shares no layout code with the driver."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from photonpipe.errors import InputError
from photonpipe.kernels import U8, U16, U32

from .options import read_setup
from .pixel_array import Light, PixelArray
from .scenes import Script, load_pictures

MAX_BURST_FRAMES = 130_000
_PIECE_BYTES = 4 << 20
_PIECE_EVENTS = 1 << 18
_NOT_ON_A_CAMERA = (
    *("bit_depth", "exposure_s", "region", "trigger", "trial_frames", "gate_delay_frames", "fifo_frames"),
    *("block_frames", "blank_frames", "blank_jitter_frames", "show_frames"),
)


class Burst(NamedTuple):
    """An `I` command."""

    bits: int
    period_ns: int
    width: int
    frames: int
    is_triggered: bool


class Camera:
    def __init__(self, name: str, options: dict[str, Any]) -> None:
        if refused := [option for option in _NOT_ON_A_CAMERA if option in options]:
            raise InputError(f"{name}: {refused[0]} does not apply to a SPAD512, whose client sets the readout.")
        if name.partition(":")[0] != "emulator":
            raise InputError(f"{name}: only the emulator can play a SPAD512. Serve emulator:spad512.")
        self.setup = read_setup(name, options)
        self.script = Script(self.setup, load_pictures(self.setup))
        if self.script.array_shape not in ((512, 512, 1), (1024, 1024, 1)):
            raise InputError(
                f"{name}: a SPAD512 is grey and 512x512, or 1024x1024 as an Alpha. Serve emulator:spad512."
            )
        self.side = self.script.array_shape[0]
        self.corrects_pile_up = False
        self._excess_bias_v = 6.0
        self._mode: tuple[int, int, int] | None = None
        self._scene = self._frame = 0
        for _ in self.acquire(Burst(1, self.setup.period_ns, self.side, 1, False), 0):
            self._frame = 0  # That frame only loaded the kernels.

    def answer(self, command: str) -> str:
        """The reply to any command but `I`. Raises `ValueError` with the text of a refusal."""
        match command.split(","):
            case ["D"]:
                flavour = "1M" if self.side == 1024 else "512"
                return (
                    "Master FPGA serial: EMULATED0\nSlave FPGA serial: EMULATED1\nSoftware version: 0\n"
                    f"Firmware version: 0\nHardware version: 0\nHardware flavour: {flavour}\nEnabled modes: intensity"
                )
            case ["R"]:
                return "40.0,40.0,30.0,25.0,0.0,0.0"
            case ["V"]:
                return f"24.0,{self._excess_bias_v}"
            case ["V", volts]:
                self._excess_bias_v = float(volts)
                return f"Vex set to {self._excess_bias_v}"
            case ["PU", "0" | "1" as state]:
                self.corrects_pile_up = state == "1"
                return f"Pile-up correction {'enabled' if self.corrects_pile_up else 'disabled'}"
        raise ValueError("Unknown command")

    def parse_burst(self, command: str) -> Burst:
        """Raises `ValueError` with the text of a refusal."""
        fields = command.split(",")[1:]
        if not 7 <= len(fields) <= 9:
            raise ValueError("I takes 7 to 9 parameters")
        bits, frames, trigger, overlap, sparse, stream = map(int, fields[:1] + fields[2:7])
        width = int(fields[7]) if len(fields) > 7 else self.side
        period_ns = float(fields[1]) * (1e3 if bits <= 4 else 1e6)
        if bits not in (1, 4, *range(6, 13)):
            raise ValueError("The bit depth must be 1, 4 or 6 to 12")
        if not 1 <= period_ns <= 4e9:
            raise ValueError("The integration time is out of range")
        if not 1 <= frames <= MAX_BURST_FRAMES:
            raise ValueError(f"A command takes 1 to {MAX_BURST_FRAMES} frames")
        if not self.side // 128 <= width <= self.side or width.bit_count() != 1:
            raise ValueError("The width must be a power of two")
        if {trigger, overlap} - {0, 1} or (sparse, stream) != (0, 1):
            raise ValueError("Only dense, streamed frames are emulated")
        return Burst(bits, round(period_ns), width, frames, bool(trigger))

    def acquire(self, burst: Burst, scene: int) -> Iterator[U8]:
        """The burst's bytes, some frames at a time, as (frames, bytes)."""
        if burst[:3] != self._mode:
            region = 0, 0, self.side, burst.width
            setup = self.setup.retimed(burst.period_ns, burst.period_ns, bit_depth=burst.bits, region=region)
            self._array, self._mode = PixelArray(setup, self.script), burst[:3]
            self._light: Light | None = None
        if scene != self._scene:
            self._scene, self._frame, self._light = scene, 0, None
        self._light = self._light or self._array.light(self.script.showing(scene))
        origin = at = self._frame
        self._frame += burst.frames
        piece_frames = max(1, _PIECE_BYTES * 8 // (self.side * burst.width * (1 if burst.bits == 1 else 16)))
        while at < self._frame:
            frames = min(piece_frames, self._frame - at)
            events = self._array.expose(self._light, self._array.alive, scene, origin, at, frames, _PIECE_EVENTS)
            data = self._encode(burst, *events)
            at += len(data)
            yield data

    def _encode(self, burst: Burst, offsets: U32, pixels: U32, counts: U16 | None) -> U8:
        frames, height = len(offsets) - 1, self.side
        frame = np.repeat(np.arange(frames), np.diff(offsets))
        if counts is not None:
            image = np.zeros((frames, height * burst.width), "<u2" if burst.bits > 8 or self.corrects_pile_up else "u1")
            image[frame, pixels] = counts
            return image.view(np.uint8)
        row, column = np.divmod(pixels, burst.width)
        bit = column * height + (height - 1 - row)
        data = np.zeros((frames, height * burst.width // 8), np.uint8)
        # No pixel comes twice in a frame, so adding sets its bit, and numpy adds much faster than it ors.
        np.add.at(data.ravel(), frame * data.shape[1] + bit // 8, (0x80 >> bit % 8).astype(np.uint8))
        return data
