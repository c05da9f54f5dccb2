"""Finding and opening a source by the name that a user gives it."""

import functools
import inspect
import os
from collections.abc import Callable
from importlib.metadata import EntryPoints, entry_points
from typing import Any, get_type_hints

import msgspec

from ..errors import InputError
from .source import Source


def open(source: str | os.PathLike[str], **options: Any) -> Source:
    """Open `emulator[:PRESET]`, `spad512://HOST:PORT`, a ZeroMQ endpoint or a path.

    The word before the first colon picks an entry point of the group `photonpipe.sources`, which is called with the
    whole name and the options. Any other name is a path.
    """
    openers = _openers()
    name = os.fspath(source)
    scheme = name.partition(":")[0]
    if not isinstance(source, str) or scheme not in openers.names:
        if "://" in name:
            raise InputError(f"{name}: no driver is called {scheme}. There are: {', '.join(sorted(openers.names))}.")
        scheme = "file"
    opener: Callable[..., Source] = openers[scheme].load()
    return opener(name, **checked_options(opener, name, options))


@functools.cache
def _openers() -> EntryPoints:
    return entry_points(group="photonpipe.sources")


def checked_options(opener: Callable[..., object], name: str, options: dict[str, Any]) -> dict[str, Any]:
    """Refuse options that `opener` does not take, and read those given as text by its annotations."""
    parameters = inspect.signature(opener).parameters.values()
    known = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    hints = get_type_hints(opener)
    checked = dict(options)
    for option, value in options.items():
        if option not in known and not takes_any:
            raise InputError(f"{name}: the option {option} does not apply. It takes: {', '.join(known) or 'none'}.")
        for kind in bool, int, float:
            if isinstance(value, str) and hints.get(option) in (kind, kind | None):
                try:
                    checked[option] = msgspec.convert(value, kind, strict=False)
                except msgspec.ValidationError:
                    raise InputError(f"{name}: {option} must be of type {kind.__name__}, not {value!r}.") from None
    return checked
