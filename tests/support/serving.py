"""Real servers and clients on loopback."""

import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import photonpipe
from photonpipe.stream.server import Server


@contextmanager
def serving(open_source=lambda: photonpipe.open("emulator"), endpoint="tcp://127.0.0.1:*", **options):
    """A server in a thread of this process."""
    done = threading.Event()
    with Server(open_source, endpoint, **options) as server:
        thread = threading.Thread(target=server.serve, args=[done.is_set])
        thread.start()
        try:
            yield server
        finally:
            done.set()
            thread.join()


@contextmanager
def command(*arguments, **options):
    """The real command, in the background."""
    line = [sys.executable, "-m", "photonpipe", *map(str, arguments)]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def await_line(process, start):
    for line in process.stdout:
        if line.startswith(start):
            return line.removeprefix(start).strip()
    raise AssertionError(process.stderr.read())


def eventually(condition, timeout_s=30):
    deadline_s = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.01)


def children(pid):
    return [int(child) for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()]


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False
