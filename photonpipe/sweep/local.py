"""Workers on this machine: child processes that take a job and give a result as one line of JSON each."""

import os
import subprocess
import sys
import threading
import traceback
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from queue import SimpleQueue

import msgspec

from .grid import Job, Result

_ATTEMPTS = 3
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def run_locally(jobs: Sequence[Job], workers: int | None) -> Generator[tuple[int, Result], None, None]:
    """Each job's index and result, as they finish. Closing this ends the workers at once."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    crew = [_Worker() for _ in range(min(workers or cores, len(jobs)))]
    idle: SimpleQueue[_Worker] = SimpleQueue()
    for worker in crew:
        idle.put(worker)

    def work(job: Job) -> Result:
        worker = idle.get_nowait()
        try:
            return worker.run(job)
        finally:
            idle.put(worker)

    with ThreadPoolExecutor(len(crew)) as threads:
        try:
            indices = {threads.submit(work, job): index for index, job in enumerate(jobs)}
            for future in as_completed(indices):
                yield indices.pop(future), future.result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            for worker in crew:
                worker.dismiss()
            threads.shutdown()
            for worker in crew:
                worker.reap()


class _Worker:
    """One child process at a time. If it dies, another takes over its job."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._dismissed = False

    def run(self, job: Job) -> Result:
        for _ in range(_ATTEMPTS):
            with self._lock:
                if self._dismissed:
                    break
                child = self._child = self._child or subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env=os.environ | _ONE_THREAD,
                    start_new_session=True,
                )
            assert child.stdin and child.stdout
            with suppress(OSError, msgspec.DecodeError):
                child.stdin.write(msgspec.json.encode(job) + b"\n")
                child.stdin.flush()
                return msgspec.json.decode(child.stdout.readline(), type=Result)
            self.reap()
        return Result(failure=f"Its worker died {_ATTEMPTS} times. If memory is short, give fewer --workers.")

    def dismiss(self) -> None:
        with self._lock:
            self._dismissed = True
            if self._child:
                self._child.kill()

    def reap(self) -> None:
        with self._lock:
            child, self._child = self._child, None
        if child:
            child.kill()
            child.communicate()


def _serve() -> None:
    """Jobs run on a thread, so that the end of the input is seen at once if the parent is killed."""
    results = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def work(line: bytes) -> None:
        try:
            from .point import run_point

            result = run_point(msgspec.json.decode(line, type=Job), {})
        except Exception as error:  # Such as a lack of memory, which should cost one point and not the sweep.
            result = Result(failure=traceback.format_exception_only(error)[-1].strip())
        results.write(msgspec.json.encode(result) + b"\n")
        results.flush()

    for line in sys.stdin.buffer:
        threading.Thread(target=work, args=(line,), daemon=True).start()
    os._exit(0)


if __name__ == "__main__":
    _serve()
