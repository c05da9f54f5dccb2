from pathlib import Path
from typing import Annotated

from typer import Argument

from ..files import InputFile, run_file_tool
from ..options import Overwrite, ReplayOptions, with_option_groups


@with_option_groups
def command(
    file: InputFile,
    out: Annotated[Path, Argument(metavar="OUT", help="A .npy for plain (T, H, W) counts, or .h5 for a recording.")],
    options: ReplayOptions,
    overwrite: Overwrite = False,
) -> None:
    """Write any file that can be read as plain counts, or as a recording with its trials and labels.

    --format names the layout of FILE. Time tags need --frame-period.

    Example: photonpipe convert run.tpx3 run.npy --frame-period 0.1
    """
    run_file_tool("convert", file, out, options=options.given(), overwrite=overwrite)
    print(f"Wrote {out}.")
