"""Sweeps without workers, and comparing sweeps."""

from unittest.mock import patch

from photonpipe.sweep import run as running
from photonpipe.sweep.point import run_point


def in_this_process(ran):
    """While entered, a local sweep starts no worker, and lists its jobs in `ran`."""

    def run_here(jobs, workers):
        for index, job in enumerate(jobs):
            ran.append(job)
            yield index, run_point(job, {})

    return patch.object(running, "run_locally", run_here)


def sweep_in_this_process(grid, out):
    with in_this_process([]):
        return running.sweep(grid, out)


def assert_same_points(one, other):
    """Bit for bit, but for when each point started."""

    def content(point):
        trials = {name: column.tobytes() for name, column in point.run.trials.items()}
        return point.settings, trials, point.run.account, point.run.provenance | {"started": None}

    assert list(map(content, one.points)) == list(map(content, other.points))
