"""How `info` and `convert` reach the drivers, which the library does not import."""

from importlib.metadata import entry_points
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

InputFile = Annotated[Path, Argument(metavar="FILE", help="A file, or a folder of a camera's numbered files.")]


def run_file_tool(name: str, *paths: Path, **options: Any) -> Any:
    """Call an entry point of the group `photonpipe.file_tools`, under a progress bar."""
    from rich.progress import BarColumn, MofNCompleteColumn, TimeRemainingColumn

    from .progress import transient_progress

    tool = entry_points(group="photonpipe.file_tools")[name].load()
    columns = "Reading", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with transient_progress(*columns) as bar:
        task = bar.add_task(name, total=None)
        return tool(*paths, lambda done, total: bar.update(task, completed=done, total=total), **options)
