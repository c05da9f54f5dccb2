"""The queue from a run's loop to the process that writes its file."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from ..errors import StorageError

QUEUE_BYTES = 64 << 20
STALL_TIMEOUT_S = 30.0
_HURRY_TIMEOUT_S = 0.8
_KILL_TIMEOUT_S = 0.15
_SEND_INTERVAL_S = 0.2
_SEND_BYTES = 1 << 20
_READY = b"\n"

Batch = dict[str, bytearray]
"""Bytes to add to each of a file's streams."""


class Channel:
    """The loop only appends to `batch`, under `lock`. A thread hands the batch to a child process five times a second.

    The child writes whatever it was sent and ends when its input does, so it outlives a killed parent only that long.
    """

    def __init__(self, path: Path, kind: str, streams: tuple[str, ...]) -> None:
        self.lock = threading.Lock()
        self.batch: Batch = {stream: bytearray() for stream in streams}
        self.queued_frames = 0
        """A recorder counts its frames here, under `lock`."""
        self.committed_frames = 0
        """That count as it stood at the last batch that is known to be in the file."""
        self._path = path
        self._queued_bytes = self._sent_bytes = self._check_at_bytes = 0
        self._closing = False
        self._failure: str | None = None
        self._wake, self._progress = threading.Event(), threading.Event()
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.child", kind, os.fspath(path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the parent, which still has rows to hand over.
        )
        self._sender = threading.Thread(target=self._send, name=f"photonpipe {kind}", daemon=True)
        self._sender.start()
        try:
            self._wait()
        except BaseException:
            self._kill()
            raise

    def added(self, size_bytes: int, *, wait: bool) -> bool:
        """Count bytes that were appended, and tell whether there is room for more. With `wait`, there will be."""
        self._queued_bytes += size_bytes
        if self._queued_bytes < self._check_at_bytes:
            return True
        self._check_failure()
        self._wake.set()
        while wait and self._backlog_bytes > QUEUE_BYTES:
            self._wait()
        if self._backlog_bytes > 2 * QUEUE_BYTES:
            raise StorageError(f"{self._path}: the disk has stalled, and the queue is full. Write to another disk.")
        if self._backlog_bytes > QUEUE_BYTES:
            return False
        self._check_at_bytes = self._queued_bytes + _SEND_BYTES
        self._check_failure()
        return True

    def close(self, *, hurry: bool) -> None:
        """Hand over the rest, and wait until it is written."""
        self._closing = True
        self._wake.set()
        try:
            self._sender.join(_HURRY_TIMEOUT_S if hurry else STALL_TIMEOUT_S)
        finally:
            stalled = self._sender.is_alive()
            self._kill()
        if stalled:
            raise StorageError(f"{self._path}: the disk did not take the last rows in time. Earlier rows are whole.")
        self._check_failure()

    @property
    def _backlog_bytes(self) -> int:
        return self._queued_bytes - self._sent_bytes

    def _check_failure(self) -> None:
        if self._failure is not None:
            raise StorageError(self._failure)

    def _wait(self) -> None:
        if not self._progress.wait(STALL_TIMEOUT_S):
            raise StorageError(f"{self._path}: the disk took nothing for {STALL_TIMEOUT_S:g} s. Write to another disk.")
        self._progress.clear()
        self._check_failure()

    def _kill(self) -> None:
        self._child.kill()
        self._closing = True
        self._wake.set()
        self._sender.join(_KILL_TIMEOUT_S)

    def _send(self) -> None:
        requests, replies = self._child.stdin, self._child.stdout
        assert requests is not None and replies is not None
        last, sent_frames = False, 0
        # The child answers each batch with an empty line, or with the reason for which it gives up.
        while (reply := replies.readline()) == _READY:
            self.committed_frames = sent_frames
            if last:
                break
            self._progress.set()
            batch, sent_frames, last = self._next_batch()
            with suppress(OSError):
                requests.write(msgspec.json.encode({name: len(stream) for name, stream in batch.items()}) + b"\n")
                requests.writelines(batch.values())
                requests.flush()
            self._sent_bytes += sum(map(len, batch.values()))
        if reply != _READY:
            died = f"{self._path}: the process that writes it has died. Earlier rows are whole."
            self._failure = os.fsdecode(reply).strip() or died
            self._check_at_bytes = 0
        with suppress(OSError), replies:
            requests.close()
        self._child.kill()
        self._child.wait()
        self._progress.set()

    def _next_batch(self) -> tuple[Batch, int, bool]:
        self._wake.wait(0 if self._closing else _SEND_INTERVAL_S)
        self._wake.clear()
        with self.lock:
            batch, self.batch = self.batch, {stream: bytearray() for stream in self.batch}
            return batch, self.queued_frames, self._closing


def receive(requests: BinaryIO, replies: BinaryIO) -> Iterator[dict[str, bytes]]:
    """The child's end: each whole batch, until the parent has gone."""
    with suppress(BrokenPipeError):
        while replies.write(_READY) and (line := requests.readline()).endswith(b"\n"):
            sizes = msgspec.json.decode(line, type=dict[str, int])
            batch = {name: requests.read(size) for name, size in sizes.items()}
            if any(len(batch[name]) < size for name, size in sizes.items()):
                return
            yield batch
