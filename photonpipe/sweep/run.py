"""A sweep from its grid to its file. Each finished point waits in a folder beside the file, so a sweep can resume."""

import os
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing, suppress
from importlib.util import find_spec
from pathlib import Path

from ..errors import InputError, PhotonpipeError
from ..log.store import check_output, storage_errors, write_whole
from .file import Sweep, load_sweep, point_name, sweep_image
from .grid import Grid, Job, Result, fingerprint
from .inputs import Input, paths_of, survey, with_all_paths
from .local import run_locally

Progress = Callable[[int, int], None]
"""Takes the points that are done, and all the points."""

_PART = ".point"


def sweep(
    grid: Grid,
    out: str | os.PathLike[str],
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: Progress = lambda done, points: None,
) -> Sweep:
    """Run every point of the grid, on this machine's cores or on the Dask cluster at `scheduler`.

    A point that fails does not stop the others. They are written, and then the error is raised.
    """
    _check_workers(workers, scheduler)
    check_output(out := Path(out), overwrite=overwrite)
    jobs = [with_all_paths(job) for job in grid.jobs()]
    paths = [paths_of(job) for job in jobs]
    inputs = {name: survey(name) for name in dict.fromkeys(name for names in paths for name in names)}
    if out.exists() and any(out.samefile(input.path) for input in inputs.values()):
        raise InputError(f"{out}: is one of the inputs. Choose another name for --out.")
    folder = out.with_name(f"{out.name}.parts")
    keys = (fingerprint([job, [inputs[name].key for name in names]]) for job, names in zip(jobs, paths, strict=True))
    parts = [folder / f"{key}{_PART}" for key in keys]
    to_do = [index for index, part in enumerate(parts) if not part.exists()]

    failures: dict[int, str] = {}
    with storage_errors(folder):
        folder.mkdir(exist_ok=True)
    try:
        progress(done := len(jobs) - len(to_do), len(jobs))
        if to_do:
            with closing(_results([jobs[index] for index in to_do], inputs, workers, scheduler)) as results:
                for place, result in results:
                    if result.failure is None:
                        write_whole(parts[to_do[place]], result.log, overwrite=True)
                    else:
                        failures[to_do[place]] = result.failure
                    progress(done := done + 1, len(jobs))

        settings = [job.settings(grid.vary) for job in jobs]
        axes = [name for name in settings[0] if any(point[name] != settings[0][name] for point in settings)]
        if points := [(settings[index], part) for index, part in enumerate(parts) if index not in failures]:
            write_whole(out, sweep_image(axes, points), overwrite=overwrite)
        if failures:
            first = min(failures)
            raise PhotonpipeError(
                f"{len(failures):,} of {len(jobs):,} points failed, and {out} holds the others (--overwrite tries the "
                f"failed ones again). At {point_name(settings[first], axes)}: {failures[first]}"
                if points
                else failures[first]
            )
        for part in folder.glob(f"*{_PART}"):
            part.unlink()
    finally:
        with suppress(OSError):
            folder.rmdir()  # Only if it is empty.
    return load_sweep(out)


def _check_workers(workers: int | None, scheduler: str | None) -> None:
    if workers is not None and workers < 1:
        raise InputError(f"--workers {workers}: give 1 or more.")
    if scheduler is not None and workers is not None:
        raise InputError("--workers counts local processes, and a cluster has its own. Leave out one of the two.")
    if scheduler is not None and find_spec("distributed") is None:
        raise InputError("--scheduler needs Dask. Install it with: pip install 'photonpipe[cluster]'")


def _results(
    jobs: Sequence[Job], inputs: Mapping[str, Input], workers: int | None, scheduler: str | None
) -> Generator[tuple[int, Result], None, None]:
    if scheduler is None:
        return run_locally(jobs, workers)
    from .cluster import run_on_cluster

    return run_on_cluster(jobs, inputs, scheduler)
