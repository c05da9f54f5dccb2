"""A real Dask scheduler and workers on loopback, each in a working folder of its own."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil


def wait_for(condition, timeout_s=120):
    deadline_s = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "timed out"
        time.sleep(0.02)
    return result


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes = folder, []

    def __enter__(self):
        try:
            announced = self.folder / "scheduler.json"
            self._start("scheduler", "--port", "0", "--scheduler-file", announced)
            wait_for(lambda: announced.exists() and announced.read_text().rstrip().endswith("}"))
            self.address = json.loads(announced.read_text())["address"]
        except BaseException:
            self.__exit__()
            raise
        return self

    def add_workers(self, count):
        from distributed import Client

        options = "--nthreads", "1", "--no-nanny", "--local-directory", "."
        workers = [self._start("worker", self.address, *options) for _ in range(count)]
        with Client(self.address, set_as_default=False) as client:
            wait_for(lambda: len(client.nthreads()) == sum(process.poll() is None for process in self.processes) - 1)
        return workers

    def __exit__(self, *exception):
        for process in self.processes:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _start(self, role, *options):
        (home := self.folder / f"{role}-{len(self.processes)}").mkdir()
        loopback = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
        with (home / "log.txt").open("w") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", role, *options, *loopback],
                cwd=home,
                env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "TMPDIR": str(home)},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.processes.append(process)
        return process
