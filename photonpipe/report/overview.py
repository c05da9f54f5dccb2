"""All of a run's plots in one figure."""

from pathlib import Path

from ..errors import InputError
from ..log.load import Run
from .comparison import comparison_plots
from .digest import Digest
from .entries import Entry
from .single import run_plots
from .style import ShownFigure, styled


def overview(run: Run) -> ShownFigure:
    digest = Digest.of_run(run)
    wide, narrow = comparison_plots([Entry(Path(run.name).name, digest)]), run_plots(digest)
    if not narrow:
        raise InputError(f"{run.name}: no trial was decided, so there is nothing to plot.")
    columns = min(3, len(narrow))
    rows = len(wide) + -(-len(narrow) // columns)
    with styled():
        figure = ShownFigure((4.6 * columns, 3.7 * rows), layout="constrained")
        # Each row is laid out by itself, or the wide plot's legend would squeeze those below it.
        strips = figure.subfigures(rows, squeeze=False)[:, 0]
        for plot, strip in zip(wide, strips, strict=False):
            plot.draw_on(strip.add_subplot())
        for number, plot in enumerate(narrow):
            row, column = divmod(number, columns)
            plot.draw_on(strips[len(wide) + row].add_subplot(1, columns, column + 1))
    return figure
