"""The page's server as a child process, which ends when its parent does, however that ends."""

import os
import subprocess
import sys
import threading

from ..errors import PhotonpipeError, SourceError

_START_TIMEOUT_S = 30
_LINGER_S = 0.4


class PageProcess:
    """Shows the feed at `endpoint`, and tells the user the page's address."""

    def __init__(self, endpoint: str, port: int = 0) -> None:
        # A session of its own keeps Ctrl-C from the child, so the page still learns how the run ended.
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, endpoint, str(port)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        deadline = threading.Timer(_START_TIMEOUT_S, self._child.kill)
        deadline.start()
        try:
            assert self._child.stdout
            self.url: str = self._child.stdout.readline().strip()
            if not self.url.startswith("http://"):
                raise SourceError(self.url or "The live view's server did not start. Run without --view.")
        except BaseException:
            self.close()
            raise
        finally:
            deadline.cancel()
        self.pid = self._child.pid
        print(f"Live view: {self.url}", file=sys.stderr, flush=True)

    def close(self) -> None:
        try:
            self._child.communicate(timeout=2 * _LINGER_S)
        except subprocess.TimeoutExpired:
            self._child.kill()
            self._child.communicate()


def _serve_until_stdin_closes(endpoint: str, port: int) -> None:
    from .server import PageServer

    if hasattr(os, "nice"):
        os.nice(5)
    orphaned = threading.Event()

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        orphaned.set()

    threading.Thread(target=watch, daemon=True).start()
    try:
        with PageServer(port) as server:
            print(server.url, flush=True)
            server.relay(endpoint, orphaned)
            server.linger(_LINGER_S)
    except PhotonpipeError as error:
        print(error, flush=True)


if __name__ == "__main__":
    _serve_until_stdin_closes(sys.argv[1], int(sys.argv[2]))
