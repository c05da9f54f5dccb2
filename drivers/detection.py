"""Which format a file has. Only a magic number, a name or a sidecar settles that, and never a size alone."""

from contextlib import closing, suppress
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path

from photonpipe.errors import InputError

from .format import Format, Match


def find_format(path: Path, name: str | None = None) -> tuple[str, Format]:
    """The format of that name, or with no name the one that the file certainly has."""
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"{path}: there is no such file or folder. Check the path.")
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{path}: the file is empty. Copy or record it again.")
    entries = _entries()
    names = sorted(entries.names)
    if name is not None:
        if name not in names:
            raise InputError(f"{path}: no format is called {name}. There are: {', '.join(names)}.")
        return name, entries[name].load()
    formats: dict[str, Format] = {name: entries[name].load() for name in names}
    matches = {name: _match(format, path) for name, format in formats.items()}
    certain = [name for name in names if matches[name] is Match.CERTAIN]
    certain = [name for name in certain if not formats[name].fallback] or certain
    if len(certain) == 1:
        return certain[0], formats[certain[0]]
    fitting = [_with_size(name, formats[name], path) for name in certain or names if matches[name]]
    if not fitting:
        raise InputError(f"{path}: its format is not recognised. Name one with --format: {', '.join(names)}.")
    subject = f"{path.stat().st_size:,} bytes" if path.is_file() else "its files"
    if len(fitting) == 1:
        raise InputError(f"{path}: {subject} fit {fitting[0]}, but that is no proof. Name the layout with --format.")
    choices = f"{'both ' * (len(fitting) == 2)}{', '.join(fitting[:-1])} and {fitting[-1]}"
    raise InputError(f"{path}: {subject} fit {choices}. Choose one with --format.")


@cache
def _entries() -> EntryPoints:
    return entry_points(group="photonpipe.formats")


def _match(format: Format, path: Path) -> Match:
    try:
        return format.recognise(path)
    except InputError:
        return Match.NO


def _with_size(name: str, format: Format, path: Path) -> str:
    with suppress(InputError), closing(format.open(path)) as opened:
        if (frames := opened.sensor.frames) is not None:
            return f"{name} ({frames:,} frames of {opened.sensor.height}x{opened.sensor.width})"
    return name
