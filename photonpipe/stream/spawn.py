"""`photonpipe serve` as a child process, for one run."""

import subprocess
import sys
from typing import Self

from ..errors import SourceError

_ANNOUNCEMENT = "Serving on "


class ServerProcess:
    """It starts at once, so that the caller can load its own side meanwhile."""

    def __init__(self, source: str, **options: object) -> None:
        settings = [f"--set={name}={value}" for name, value in options.items()]
        # -P keeps a stray numpy.py in the working folder from being imported.
        command = [sys.executable, "-P", "-m", "photonpipe", "serve", source, "--once", "--bind=tcp://127.0.0.1:*"]
        self._process = subprocess.Popen(
            command + settings, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    @property
    def pid(self) -> int:
        return self._process.pid

    def endpoint(self) -> str:
        """Wait until it serves."""
        line = "the server ended without a word."
        for line in self._process.stdout or ():
            if line.startswith(_ANNOUNCEMENT):
                return line.removeprefix(_ANNOUNCEMENT).strip()
        raise SourceError(line.removeprefix("photonpipe: ").strip())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._process:
            self._process.kill()  # It holds nothing that could be lost.
