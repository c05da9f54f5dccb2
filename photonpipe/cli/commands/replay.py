from pathlib import Path
from typing import Annotated

from typer import Argument

from ..deciders import DeciderOptions
from ..options import MappingOptions, ReplayOptions, RunOptions, with_option_groups


@with_option_groups
def command(
    file: Annotated[Path, Argument(help="A recording, or any file that `photonpipe info` reads.")],
    test: DeciderOptions,
    run: RunOptions,
    geometry: MappingOptions,
    options: ReplayOptions,
) -> None:
    """Decide on a file, as fast as possible or at its own pace.

    Example: photonpipe replay frames.npy --model mnist --trial-frames 2000 --labels labels.txt --out run.h5
    """
    from ..running import run_in_terminal

    with options.open(file) as opened:
        run_in_terminal(opened, file, test, geometry, run)
