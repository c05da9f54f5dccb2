"""photonpipe report"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..options import Overwrite


def command(
    runs: Annotated[list[Path], Argument(metavar="RUN.h5...", help="Logs and sweeps.")],
    out: Annotated[Path, Option(metavar="REPORT.html", help="The page to write.")],
    plots: Annotated[Path | None, Option(metavar="FOLDER", help="Also save each plot in this folder.")] = None,
    plot_format: Annotated[str, Option(metavar="png|svg", help="The format of those plots.")] = "png",
    csv: Annotated[Path | None, Option(metavar="TRIALS.csv", help="Also save every trial as a row.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Draw one run, several runs or a sweep as one self-contained page.

    Example: photonpipe report run.h5 stricter.h5 --out report.html --csv trials.csv
    """

    from ...report.page import write_report
    from ..progress import transient_progress

    with transient_progress() as bar:
        task = bar.add_task("Drawing", total=None)
        write_report(
            runs,
            out,
            plots=plots,
            plot_format=plot_format,
            csv=csv,
            overwrite=overwrite,
            progress=lambda done, total: bar.update(task, completed=done, total=total),
        )
    print(f"Wrote {', '.join(str(path) for path in (out, plots, csv) if path is not None)}.")
