"""Workers on a Dask cluster. They share no folder with us, so each is sent the files that it finds it lacks."""

import logging
import secrets
import time
from collections import Counter, deque
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress

import msgspec
from distributed import Client, Future, KilledWorker, wait
from distributed.comm.addressing import get_address_host_port

from ..errors import InputError, SourceError
from . import remote
from .grid import Job, Result
from .inputs import Input, paths_of

_CONNECT_TIMEOUT_S = 10
_NO_WORKER_TIMEOUT_S = 60
_PIECE_BYTES = 8 << 20
_MAX_DELIVERIES = 8


def run_on_cluster(
    jobs: Sequence[Job], inputs: Mapping[str, Input], scheduler: str
) -> Generator[tuple[int, Result], None, None]:
    """Each job's index and result, as they finish."""
    try:
        get_address_host_port(scheduler)
    except (ValueError, NotImplementedError):
        raise InputError(f"--scheduler {scheduler}: write it as tcp://HOST:PORT, as `dask scheduler` does.") from None
    # Dask logs a traceback for each failure that it also raises.
    logger = logging.getLogger("distributed.client")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with Client(scheduler, timeout=_CONNECT_TIMEOUT_S, set_as_default=False, name="photonpipe") as client:
            dispatcher = _Dispatcher(client, jobs, inputs)
            try:
                yield from dispatcher.results()
            finally:
                dispatcher.discard("")
    except (OSError, CancelledError) as error:
        cause = str(error).partition("\n")[0] if isinstance(error, OSError) else "it dropped a task"
        raise SourceError(
            f"{scheduler}: no Dask scheduler answers ({cause}). Start one, and repeat the command to resume."
        ) from None
    finally:
        logger.setLevel(level)


class _Dispatcher:
    """Keeps one job in flight for each thread of the cluster, so that only their files need be there."""

    def __init__(self, client: Client, jobs: Sequence[Job], inputs: Mapping[str, Input]) -> None:
        self._client, self._jobs, self._inputs = client, jobs, inputs
        self._sweep = secrets.token_hex(8)
        self._paths = [paths_of(job) for job in jobs]
        self._readers = Counter(path for paths in self._paths for path in paths)
        self._deliveries: Counter[int] = Counter()
        self._running: dict[Future[remote.Reply], int] = {}

    def results(self) -> Iterator[tuple[int, Result]]:
        waiting = deque(range(len(self._jobs)))
        staffed_s = time.monotonic()
        while waiting or self._running:
            if self._client.status != "running":
                raise ConnectionError("the connection was lost")
            if threads := sum(self._client.nthreads().values()):
                staffed_s = time.monotonic()
            elif time.monotonic() - staffed_s > _NO_WORKER_TIMEOUT_S:
                raise SourceError("The cluster has no worker. Start some, and repeat the command to resume.")
            while waiting and len(self._running) < max(threads, 1):
                self._submit(waiting.popleft(), None)
            with self._client.as_current(), suppress(TimeoutError):
                wait(list(self._running), timeout=1, return_when="FIRST_COMPLETED")
            for future in [future for future in self._running if future.done()]:
                index = self._running.pop(future)
                if (result := self._collect(future, index)) is not None:
                    yield index, result
                    self._release(index)

    def discard(self, key: str) -> None:
        if self._inputs and self._client.status == "running":
            with suppress(OSError):
                self._client.run(remote.discard, self._sweep, key, on_error="ignore")

    def _submit(self, index: int, worker: str | None) -> None:
        copies = {path: (self._inputs[path].key, self._inputs[path].path.name) for path in self._paths[index]}
        arguments = self._sweep, msgspec.json.encode(self._jobs[index]), msgspec.json.encode(copies)
        placement = {"workers": [worker], "allow_other_workers": True} if worker else {}
        self._running[self._client.submit(remote.work, *arguments, pure=False, **placement)] = index

    def _collect(self, future: "Future[remote.Reply]", index: int) -> Result | None:
        """The job's result, or None if it is under way again."""
        if future.cancelled():
            raise ConnectionError("it dropped a task")
        try:
            reply = future.result(timeout=_NO_WORKER_TIMEOUT_S)
        except KilledWorker:
            return Result(failure="Each worker that took it died. Give the workers more memory.")
        except TimeoutError:  # The worker died with the result, and no other has made it again.
            self._submit(index, None)
            return None
        except Exception as error:  # Whatever a worker raised, such as for want of photonpipe.
            return Result(failure=f"{type(error).__name__}: {error}. Check the cluster's installation of photonpipe.")
        if isinstance(reply, bytes):
            return msgspec.json.decode(reply, type=Result)
        worker, missing = reply
        self._deliveries[index] += 1
        try:
            for path in missing:
                self._deliver(self._inputs[path], worker)
        except OSError as error:
            if self._deliveries[index] >= _MAX_DELIVERIES:
                return Result(failure=f"Its files did not reach a worker ({error}). Check the workers' free space.")
        self._submit(index, worker)
        return None

    def _deliver(self, input: Input, worker: str) -> None:
        def send(is_last: bool) -> None:
            self._client.run(remote.store, self._sweep, input.key, pieces, is_last, workers=[worker])
            pieces.clear()

        pieces: list[tuple[str, int, bytes]] = []
        room = _PIECE_BYTES
        for path in input.files:
            name = path.relative_to(input.path.parent).as_posix()
            with path.open("rb") as file:
                while True:
                    pieces.append((name, file.tell(), content := file.read(room)))
                    if room := room - len(content):
                        break
                    send(False)
                    room = _PIECE_BYTES
        send(True)

    def _release(self, index: int) -> None:
        self._readers.subtract(self._paths[index])
        for path in self._paths[index]:
            if not self._readers[path]:
                self.discard(self._inputs[path].key)
