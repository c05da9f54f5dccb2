"""The `photonpipe` command: its sub-commands, and how it ends."""

import pkgutil
import signal
import sys
from importlib import import_module
from types import FrameType
from typing import Annotated

import typer

from ..errors import PhotonpipeError
from . import commands


def _print_version(wanted: bool) -> None:
    if wanted:
        print(import_module("photonpipe").__version__)
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """The options that come before any command."""


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Stop a single-photon camera's exposure as soon as the answer is sure enough.",
        epilog="Example: photonpipe demo",
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for module in pkgutil.iter_modules(commands.__path__):
        app.command(module.name)(import_module(f"{commands.__name__}.{module.name}").command)
    return app


def _interrupt(number: int, frame: FrameType | None) -> None:
    raise KeyboardInterrupt


def main() -> None:
    signal.signal(signal.SIGTERM, _interrupt)
    try:
        build_app()(prog_name="photonpipe")
    except PhotonpipeError as error:
        sys.exit(f"photonpipe: {' '.join(str(error).splitlines())}")
    except OSError as error:
        sys.exit(f"photonpipe: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}.")
