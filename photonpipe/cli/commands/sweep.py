"""photonpipe sweep"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ...errors import InputError
from ..options import MappingOptions, Overwrite, ReplayOptions, with_option_groups

if TYPE_CHECKING:
    from ...sweep.grid import Value

Texts = list[str] | None


@with_option_groups
def command(
    *,
    sources: Annotated[
        Texts, Argument(metavar="[SOURCE]...", help="Emulators, or recordings and other files. [default: emulator]")
    ] = None,
    out: Annotated[Path, Option(metavar="SWEEP.h5", help="The file to write.")],
    model: Annotated[Texts, Option(metavar="NAME,...", help="Shipped models or ONNX files. [default: mnist]")] = None,
    error: Annotated[Texts, Option(metavar="E,...", help="Error targets. [default: the model's own]")] = None,
    exposure_frames: Annotated[Texts, Option(metavar="N,...", help="Fixed exposures, to compare with.")] = None,
    ppp_per_frame: Annotated[Texts, Option(metavar="PPP,...", help="The emulator's light levels.")] = None,
    vary: Annotated[
        Texts, Option(metavar="NAME=VALUE,...", help="Any other option of the source, as an axis. May repeat.")
    ] = None,
    trials: Annotated[int | None, Option(min=1, help="Trials at each point. [default: one pass]")] = None,
    scenes: Annotated[Texts, Option(metavar="PATH,...", help="What the emulator shows.")] = None,
    seed: Annotated[Texts, Option(metavar="N,...", help="The emulator's seeds.")] = None,
    options: ReplayOptions,
    mapping: MappingOptions,
    workers: Annotated[int | None, Option(min=1, help="Local processes. [default: one a core]")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Use the Dask cluster at this address.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Run every combination of sources, models, error targets, light levels and sensor parameters, into one file.

    `photonpipe report` draws the file. After an interruption, the same command resumes.

    Example: photonpipe sweep --error 0.02,0.05 --vary dark_rate_hz=0,30,100 --out sweep.h5
    """
    from dataclasses import asdict

    from rich.progress import MofNCompleteColumn, Progress

    from ...sweep.grid import Grid, parse_values
    from ...sweep.run import sweep
    from ..progress import transient_progress

    def values_of(texts: Texts) -> "list[Value]":
        return [value for text in texts or () for value in parse_values(text)]

    def names_in(texts: Texts) -> "list[Value]":
        """A path may hold a comma, or look like a number."""
        parts = ([text] if Path(text).exists() else map(str.strip, text.split(",")) for text in texts or ())
        return [name for names in parts for name in names if name]

    named = {"scenes": names_in(scenes), "seed": values_of(seed), "ppp_per_frame": values_of(ppp_per_frame)}
    axes = {name: values for name, values in named.items() if values}
    for axis in vary or ():
        name, equals, text = axis.partition("=")
        if not equals:
            raise InputError(f"--vary {axis}: write it as NAME=VALUE,VALUE.")
        axes.setdefault(name.strip().replace("-", "_"), []).extend(parse_values(text))

    unmapped = asdict(MappingOptions())
    grid = Grid(
        sources=sources or Grid.sources,
        models=names_in(model) if model else Grid.models,
        errors=values_of(error),
        exposure_frames=values_of(exposure_frames),
        vary=axes,
        options=options.given() | {name: value for name, value in asdict(mapping).items() if value != unmapped[name]},
        trials=trials,
    )
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with transient_progress(*columns) as bar:
        task = bar.add_task("Points")

        def show(done: int, points: int) -> None:
            bar.update(task, completed=done, total=points)

        result = sweep(grid, out, workers=workers, scheduler=scheduler, overwrite=overwrite, progress=show)
    print(f"{result}\nWrote {out}. `photonpipe report` draws it.")
