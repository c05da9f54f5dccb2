"""Options that several commands share, so that each is spelled and explained once."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ..errors import InputError

if TYPE_CHECKING:
    from ..sources.source import Source

SourceName = Annotated[
    str, Argument(metavar="SOURCE", help="emulator, emulator:PRESET, spad512://HOST:PORT, a ZeroMQ endpoint or a path.")
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace output files that exist.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each dataclass parameter as options, and hand the command the dataclass."""
    parameters = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in parameters if is_dataclass(p.annotation)}
    flat = [
        option.replace(kind=option.KEYWORD_ONLY)
        for parameter in parameters
        for option in (
            inspect.signature(parameter.annotation).parameters.values() if parameter.name in groups else [parameter]
        )
    ]

    @functools.wraps(command)
    def grouped(**values: Any) -> None:
        built = {name: group(**{f.name: values.pop(f.name) for f in fields(group)}) for name, group in groups.items()}
        command(**built, **values)

    grouped.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    grouped.__annotations__ = {option.name: option.annotation for option in flat}
    return grouped


@dataclass(frozen=True)
class FileOptions:
    """Each field that is given goes to `photonpipe.open` under its own name."""

    format: Annotated[str | None, Option(metavar="NAME", help="A file's layout, such as spad512.")] = None
    frame_period_s: Annotated[
        float | None, Option("--frame-period", metavar="SECONDS", help="The time from one frame to the next.")
    ] = None
    settings: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any other option of the source. May repeat.")
    ] = None

    def given(self) -> dict[str, Any]:
        options = {f.name: value for f in fields(self) if (value := getattr(self, f.name)) is not None}
        for setting in options.pop("settings", ()):
            name, equals, value = setting.partition("=")
            if not equals:
                raise InputError(f"--set {setting}: write it as NAME=VALUE.")
            options[name.strip().replace("-", "_")] = value.strip()
        return options

    def open(self, name: str | Path) -> "Source":
        from ..sources.registry import open as open_source

        return open_source(name, **self.given())


@dataclass(frozen=True)
class ReplayOptions(FileOptions):
    trial_frames: Annotated[int | None, Option(min=1, help="Cut a file into trials of this many frames.")] = None
    labels: Annotated[Path | None, Option(help="The true class of each trial, one a line.")] = None
    paced: Annotated[
        bool | None, Option("--paced/--unpaced", help="Deliver frames in real time, or as fast as they are taken.")
    ] = None


@dataclass(frozen=True)
class SourceOptions(ReplayOptions):
    scenes: Annotated[
        str | None, Option(metavar="PATH", help="What the emulator shows: IDX, .npz, a folder by class, dark or flat.")
    ] = None
    ppp_per_frame: Annotated[float | None, Option(help="The emulator's light: a white pixel's photons a frame.")] = None
    seed: Annotated[int | None, Option(min=0, help="The emulator's seed.")] = None
    trigger: Annotated[
        str | None, Option(metavar="KIND", help="What starts a trial: decision, external, or none for no trials.")
    ] = None
    burst_frames: Annotated[int | None, Option(min=1, help="The frames that a camera takes in one go.")] = None
    key: Annotated[Path | None, Option(help="The key file from `photonpipe keygen`, for a stream.")] = None


@dataclass(frozen=True)
class MappingOptions:
    calibration: Annotated[
        Path | None, Option(help="The file from `photonpipe calibrate`, or a mask of bad pixels.")
    ] = None
    roi: Annotated[str | None, Option(metavar="TOP,LEFT,HEIGHT,WIDTH", help="The region that holds the scene.")] = None
    bin: Annotated[int, Option(min=1, help="Sum squares of this many pixels a side.")] = 1
    rotate: Annotated[int, Option(metavar="DEGREES", help="Turn the picture anticlockwise: 90, 180 or 270.")] = 0
    flip: Annotated[bool, Option("--flip", help="Then mirror it, left to right.")] = False


@dataclass(frozen=True)
class RunOptions:
    """Each field goes to `photonpipe.run`."""

    trials: Annotated[int | None, Option(min=1, help="How many decisions to take. [default: one pass]")] = None
    out: Annotated[Path | None, Option(metavar="RUN.h5", help="Log every trial here.")] = None
    record: Annotated[Path | None, Option(metavar="RAW.h5", help="Save the raw frames here.")] = None
    hold_frames: Annotated[
        int, Option(min=0, help="Expose this many frames past each decision, so that a replay can be stricter.")
    ] = 0
    overwrite: Overwrite = False
    view: Annotated[bool, Option("--view", help="Serve a live page on this machine.")] = False
    view_feed: Annotated[str | None, Option(metavar="ENDPOINT", help="Feed a `photonpipe view` here.")] = None
