"""photonpipe calibrate"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ...errors import InputError
from ..options import Overwrite, SourceName, SourceOptions, with_option_groups

if TYPE_CHECKING:
    from ...pixelmap.calibration import Calibration
    from ...pixelmap.measuring import Stack

DEFAULT_FRAMES = 20_000
EMULATED_FLAT_PPP = 0.5
_EMULATED_LIGHT = "scenes", "rates", "lux", "ppp"


@with_option_groups
def command(
    source: SourceName,
    out: Annotated[Path, Option(metavar="CALIBRATION.h5", help="The file to write.")],
    options: SourceOptions,
    flat: Annotated[
        str | None, Option(metavar="SOURCE", help="The same sensor in even light, for gains and dead pixels.")
    ] = None,
    mask: Annotated[
        Path | None, Option(help="Import bad pixels: a .npy with True for bad, or an image with white for good.")
    ] = None,
    frames: Annotated[
        int | None, Option(min=1, help=f"The frames to measure. [default: {DEFAULT_FRAMES}, or none with --mask]")
    ] = None,
    uncapped: Annotated[
        bool, Option("--uncapped", help="SOURCE shows changing scenes: find only the hot pixels that stand out.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Measure a sensor's dark rates, bad pixels and flat field, or import a mask.

    SOURCE gives dark frames: a file, or a camera with its lens capped. The emulator caps and lights itself.

    Example: photonpipe calibrate emulator:spad512 --out calibration.h5
    """
    from ...log.store import check_output, create
    from ...pixelmap import measuring
    from ...pixelmap.calibration_file import load_calibration
    from ...pixelmap.stored import store_calibration

    check_output(out, overwrite=overwrite)
    if any(Path(name).resolve() == out.resolve() for name in (source, flat, mask) if name is not None):
        raise InputError(f"{out}: is one of the inputs. Choose another name for --out.")
    found: list[Calibration] = []
    if mask is not None:
        with options.open(source) as opened:
            found.append(load_calibration(mask, opened.sensor.shape))
    if uncapped:
        found.append(measuring.from_scenes(_stack(source, options, frames, "scenes")))
    elif mask is None or frames is not None:
        found.append(measuring.from_dark(_stack(source, options, frames, "dark")))
        flat = flat or (source if _is_emulator(source) else None)
    calibration = replace(found[-1], bad=found[0].bad | found[-1].bad, notes=found[0].notes | found[-1].notes)
    if flat is not None:
        calibration = measuring.with_flat_field(calibration, _stack(flat, options, frames, "flat"))
    create(out, lambda file: store_calibration(file, calibration), overwrite=overwrite)
    print(f"{calibration}\nWrote {out}. Pass it to --calibration.")


def _is_emulator(name: str) -> bool:
    return name.partition(":")[0] == "emulator"


def _stack(name: str, options: SourceOptions, frames: int | None, light: str) -> "Stack":

    from ...pixelmap.measuring import FLAT_COUNTS, stack_frames
    from ..progress import transient_progress

    if _is_emulator(name) and light != "scenes":
        chip = [setting for setting in options.settings or () if not setting.startswith(_EMULATED_LIGHT)]
        options = replace(options, scenes=light, ppp_per_frame=EMULATED_FLAT_PPP, labels=None, settings=chip)
    elif "://" in name and light != "scenes" and sys.stdin.isatty():
        request = "Cap the lens" if light == "dark" else "Show the sensor a plain, evenly lit surface"
        print(f"{request}, then press Enter.", file=sys.stderr)
        sys.stdin.readline()
    frames = frames or DEFAULT_FRAMES
    with (
        options.open(name) as source,
        transient_progress() as bar,
    ):
        task = bar.add_task(light.capitalize(), total=frames)
        plenty = FLAT_COUNTS[1] if light == "flat" else float("inf")
        return stack_frames(source, frames, mean_count=plenty, progress=lambda taken: bar.advance(task, taken))
