"""Everything that a user can set on the emulator, and the presets."""

import difflib
import math
import os
import reprlib
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from photonpipe.errors import InputError
from photonpipe.inputs.arrays import load_array
from photonpipe.inputs.text import read_text
from photonpipe.limits import MAX_BLOCK_FRAMES

from .units import ppp_from_lux

Options = TypeVar("Options", bound=Struct)
Share = Annotated[float, Meta(ge=0, le=1)]
Amount = Annotated[float, Meta(ge=0, le=1e12)]
Duration = Annotated[float, Meta(ge=1e-9, le=4.0)]
Side = Annotated[int, Meta(ge=1, le=1 << 24)]
Whole = Annotated[int, Meta(ge=0, le=(1 << 32) - 1)]
Frames = Annotated[int, Meta(ge=1, le=(1 << 32) - 1)]
Seed = Annotated[int, Meta(ge=0, le=(1 << 63) - 1)]


class Setup(Struct, frozen=True, kw_only=True):
    """The emulator's options, which docs/emulator.md explains. The defaults are the reference workload."""

    # The scenes. Those typed `Any` are a path or an array.
    scenes: Any = None
    labels: Any = None
    rates: Any = None
    split: Literal["train", "test"] = "test"
    first_trial: Whole = 0
    ppp_per_frame: Annotated[float, Meta(gt=0, le=1e12)] = 0.0025
    lux: Annotated[float, Meta(gt=0, le=1e12)] | None = None
    dark_share: Share = 0.03
    scale: Side | None = None
    place: str = "centre"
    place_step: Side = 1
    absent_share: Share = 0.0
    blank_frames: Whole = 0
    blank_jitter_frames: Whole = 0
    show_frames: Frames | None = None

    # The pixels.
    height: Side | None = None
    width: Side | None = None
    channels: Side | None = None
    chip_seed: Seed = 0
    detection_probability: Annotated[float, Meta(gt=0, le=1)] = 1.0
    fill_factor: Annotated[float, Meta(gt=0, le=1)] = 1.0
    gain_spread: Share = 0.0
    dark_rate_hz: Amount = 0.0
    dark_spread: Share = 0.0
    dark_map: Any = None
    hot_share: Share = 0.0
    hot_factor: Amount = 100.0
    dead_share: Share = 0.0
    mask: Any = None
    dead_mask: Any = None
    crosstalk: Share = 0.0
    afterpulsing: Share = 0.0
    dead_time_s: Amount = 0.0
    read_noise: Annotated[float, Meta(ge=0, le=2)] = 0.0
    threshold: Annotated[float, Meta(gt=0, le=16)] = 0.5

    # The readout.
    seed: Seed = 0
    frame_period_s: Duration = 1e-5
    exposure_s: Duration | None = None
    bit_depth: Annotated[int, Meta(ge=1, le=16)] = 1
    region: Any = None
    trigger: Literal["decision", "none"] = "decision"
    trial_frames: Frames | None = None
    gate_delay_frames: Whole = 0
    paced: bool = False
    fifo_frames: Annotated[int, Meta(ge=1, le=MAX_BLOCK_FRAMES)] = 65_536
    block_frames: Annotated[int, Meta(ge=1, le=MAX_BLOCK_FRAMES)] | None = None

    @property
    def period_ns(self) -> int:
        return round(self.frame_period_s * 1e9)

    @property
    def exposure_ns(self) -> int:
        return round((self.exposure_s or self.frame_period_s) * 1e9)

    @property
    def subframes(self) -> int:
        """A frame of several bits is the sum of this many binary exposures."""
        return (1 << self.bit_depth) - 1

    @property
    def incident_ppp(self) -> float:
        """The photons that fall on a white pixel in one frame period."""
        return self.ppp_per_frame if self.lux is None else ppp_from_lux(self.lux, self.period_ns / 1e9)

    @property
    def detected_ppp(self) -> float:
        """The photons that a white pixel of gain one takes up in one frame."""
        return self.incident_ppp * self.detection_probability * self.fill_factor * (self.exposure_ns / self.period_ns)

    def retimed(self, period_ns: int, exposure_ns: int, **changes: Any) -> "Setup":
        """The same light on a sensor that is read out differently, so that a longer frame collects more of it."""
        ppp_per_frame = self.ppp_per_frame * (period_ns / self.period_ns)
        timing = {"frame_period_s": period_ns / 1e9, "exposure_s": exposure_ns / 1e9, "ppp_per_frame": ppp_per_frame}
        return checked_setup("emulator", msgspec.structs.asdict(self) | timing | changes)

    def plain_values(self) -> dict[str, str | int | float | bool]:
        """The options that a log can keep, which leaves out arrays."""
        values = msgspec.structs.asdict(self)
        return {name: value for name, value in values.items() if isinstance(value, str | int | float)}


_SPAD = {"height": 512, "width": 512, "crosstalk": 0.00075, "afterpulsing": 0.001, "hot_share": 0.05}
PRESETS: dict[str, dict[str, Any]] = {
    "spad512": _SPAD | {"detection_probability": 0.5, "fill_factor": 0.5, "dark_rate_hz": 25.0},
    "swissspad2": _SPAD
    | {"detection_probability": 0.5, "fill_factor": 0.105, "dark_rate_hz": 7.5, "frame_period_s": 1 / 97_700},
    "qis": {
        "height": 1024,
        "width": 1024,
        "detection_probability": 0.8,
        "dark_rate_hz": 0.2,
        "read_noise": 0.21,
        "frame_period_s": 1 / 1040,
    },
}

_UNTRIGGERED = {"blank_frames": 2000, "blank_jitter_frames": 2000, "show_frames": 2000}
_SHORTEST_SCENE_S = 50e-6  # Any quicker, and even skipping scenes could not keep up with the clock.
_FILE_OPTIONS = ("scenes", "labels", "rates", "dark_map", "mask", "dead_mask")
_RIVALS = ("rates", "scenes"), ("rates", "ppp_per_frame"), ("rates", "lux"), ("lux", "ppp_per_frame")


def read_setup(name: str, options: dict[str, Any]) -> Setup:
    """The setup of `emulator`, `emulator:PRESET` or `emulator:FILE.toml`, with `options` laid over it."""
    given = {option: _plain(value) for option, value in options.items() if value is not None}
    for one, other in _RIVALS:
        if one in given and other in given:
            raise InputError(f"{name}: {one} and {other} contradict each other. Give one of them.")
    base = name.partition(":")[2]
    values = _read_file(Path(base)) if base.lower().endswith(".toml") else _preset(base)
    if "ppp_per_frame" in given:
        values.pop("lux", None)
    values |= given
    if {"hot_share", "mask"} & values.keys() and not {"dark_rate_hz", "dark_map"} & values.keys():
        raise InputError(f"{name}: a hot pixel has a multiple of the dark rate, which is zero. Set dark_rate_hz too.")
    if values.get("trigger") == "none":
        values = _UNTRIGGERED | values
    if isinstance(values.get("scenes"), str) and values["scenes"] in ("dark", "flat"):
        values |= {"scale": None, "place": "centre"}  # They cover the array, wherever other scenes are put.
    if "rates" in values:
        rates = as_numbers(values["rates"], "rates")
        values = (
            {"dark_share": 0.0} | values | {"rates": rates, "ppp_per_frame": float(rates.max()) or 1.0, "lux": None}
        )
    return checked_setup(name, values)


def checked_setup(name: str, values: dict[str, Any]) -> Setup:
    known = Setup.__struct_fields__
    if unknown := [option for option in values if option not in known]:
        near = difflib.get_close_matches(unknown[0], known, 1)
        advice = f"Did you mean {near[0]}?" if near else f"It takes: {', '.join(known)}."
        raise InputError(f"{name}: the option {unknown[0]} does not apply. {advice}")
    setup = convert_options(name, values, Setup)
    if setup.exposure_ns > setup.period_ns:
        raise InputError(f"{name}: an exposure of {setup.exposure_s} s does not fit a frame. Raise frame_period_s.")
    scene_frames = setup.blank_frames + (setup.show_frames or math.inf)
    if setup.paced and setup.trigger == "none" and scene_frames * setup.frame_period_s < _SHORTEST_SCENE_S:
        raise InputError(f"{name}: paced scenes cannot change within {_SHORTEST_SCENE_S} s. Raise show_frames.")
    return setup


def convert_options(name: str, values: dict[str, Any], kind: type[Options]) -> Options:
    """Check each value against its field's annotation, and read those given as text."""
    try:
        return msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, option = str(error).rpartition(" - at `$.")
        option = option.rstrip("`")
        choices = [choice for choice in get_args(kind.__annotations__[option]) if isinstance(choice, str)]
        advice = f"Choose from {', '.join(choices)}" if choices else problem
        raise InputError(f"{name}: {option} cannot be {reprlib.repr(values[option])}. {advice}.") from None


def as_numbers(value: Any, option: str) -> NDArray[Any]:
    """An option that is an array or the path of one."""
    try:
        array = load_array(value) if isinstance(value, str) else np.asarray(value)
    except InputError:
        raise
    except ValueError:
        raise InputError(f"emulator: the rows of {option} differ in length. Give a rectangular array.") from None
    if array.dtype.kind not in "buif" or not array.size or not 0 <= array.min() <= array.max() < np.inf:
        raise InputError(f"emulator: {option} must be an array of finite numbers, none below zero.")
    return array


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.item() if isinstance(value, np.generic) else value


def _preset(name: object) -> dict[str, Any]:
    if name != "" and (not isinstance(name, str) or name not in PRESETS):
        raise InputError(f"emulator: no preset is called {name}. Name one of {', '.join(PRESETS)}, or a .toml file.")
    return dict(PRESETS.get(str(name), {}))


def _read_file(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}. Write one `name = value` on each line.") from None
    if not values:
        raise InputError(f"{path}: it sets nothing. Write one `name = value` on each line.")
    for option in _FILE_OPTIONS:
        if isinstance(value := values.get(option), str) and value not in ("dark", "flat"):
            values[option] = str(path.parent / value)
    return _preset(values.pop("preset", "")) | values
