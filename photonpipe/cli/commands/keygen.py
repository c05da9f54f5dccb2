from pathlib import Path
from typing import Annotated

from typer import Argument


def command(file: Annotated[Path, Argument(help="The key file to make.")]) -> None:
    """Make the key that lets a server be reached from other machines, by those who have a copy.

    Example: photonpipe keygen lab.key
    """
    from ...stream.keys import write_key

    write_key(file)
    print(f"Wrote {file}. Keep it secret, copy it to each client, and pass it to `serve` and `attach` as --key.")
