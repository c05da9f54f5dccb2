"""The files that a job reads. A worker elsewhere needs copies of them, and a change in them makes its result stale."""

import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ..errors import InputError
from ..inputs.text import read_text
from ..model.file import model_path
from .grid import Job, fingerprint

MAX_FILES = 1_000_000

_FILE_OPTIONS = "scenes", "labels", "rates", "dark_map", "mask", "dead_mask", "calibration"
_BUILT_IN_SCENES = "dark", "flat"
_SIDECARS = {"*.npy": "transforms.json", "transforms.json": "*.npy", "*idx*": "*labels?idx1*"}


class Input(Struct, frozen=True):
    """A file with its sidecars, or a folder with all that is in it."""

    path: Path
    files: list[Path]
    key: str
    """Changes with any of the files' names, sizes and times."""


def survey(name: str) -> Input:
    path = Path(name).absolute()
    if not path.exists():
        raise InputError(f"{name}: there is no such file or folder.")
    if path.is_dir():
        path = path if path.name not in ("", "..") else path.resolve()
        files = sorted(_walk(path))
    else:
        sidecars = (path.parent.glob(pattern) for kind, pattern in _SIDECARS.items() if path.match(kind))
        files = sorted({path}.union(*sidecars))
    stamps = [(os.fsencode(file), (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files]
    return Input(path, files, fingerprint([os.fsencode(name), stamps]))


def _walk(folder: Path) -> Iterator[Path]:
    count = 0
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        if (count := count + len(folders) + len(names)) > MAX_FILES:
            raise InputError(f"{folder}: holds over {MAX_FILES:,} files. Pack the scenes into one .npz.")
        yield from (file for name in names if not name.startswith(".") and (file := Path(parent, name)).is_file())


def with_all_paths(job: Job) -> Job:
    """The job, with the files that its emulator's description names made options of its own."""
    description = _description(job.source)
    return replace(job, options={**_files_named_in(Path(description)), **job.options}) if description else job


def paths_of(job: Job) -> list[str]:
    paths = [str(job.options[name]) for name in _file_options(job)]
    if description := _description(job.source):
        paths.append(description)
    elif job.source.partition(":")[0] != "emulator":
        paths.append(job.source)
    is_shipped = model_path(job.model) != Path(job.model)
    return list(dict.fromkeys(paths if is_shipped else [*paths, job.model]))


def with_copies(job: Job, copies: Mapping[str, str]) -> Job:
    """The job, reading `copies[path]` in place of each of its paths."""
    description = _description(job.source)
    return replace(
        job,
        source=f"emulator:{copies[description]}" if description else copies.get(job.source, job.source),
        model=copies.get(job.model, job.model),
        options={**job.options, **{name: copies[str(job.options[name])] for name in _file_options(job)}},
    )


def _file_options(job: Job) -> list[str]:
    return [name for name in _FILE_OPTIONS if name in job.options and job.options[name] not in _BUILT_IN_SCENES]


def _description(source: str) -> str | None:
    scheme, _, path = source.partition(":")
    return path if scheme == "emulator" and path.lower().endswith(".toml") else None


def _files_named_in(description: Path) -> dict[str, str]:
    with suppress(tomllib.TOMLDecodeError, RecursionError):  # The emulator will say what is wrong with it.
        values = tomllib.loads(read_text(description))
        named = {name: value for name in _FILE_OPTIONS if isinstance(value := values.get(name), str)}
        return {name: str(description.parent / value) for name, value in named.items() if value not in _BUILT_IN_SCENES}
    return {}
