"""The progress bar of a command that ends by printing its result. Import it late, as rich would slow `--help`."""

from rich.console import Console
from rich.progress import Progress, ProgressColumn


def transient_progress(*columns: str | ProgressColumn) -> Progress:
    """It shows only at a terminal, and goes when the work is done."""
    console = Console(stderr=True)
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
