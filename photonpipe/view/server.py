"""The page's server. It keeps the newest message of each topic for whoever asks, so no browser can hold up a run."""

import sys
import threading
import time
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import urlsplit

import zmq
from zmq.utils.monitor import recv_monitor_message

from ..errors import InputError
from .messages import MAX_FEED_BYTES, TOPICS

_FILES = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/pictures.js": ("pictures.js", "text/javascript"),
    "/charts.js": ("charts.js", "text/javascript"),
}
_POLICY = "default-src 'self'; img-src data:; frame-ancestors 'none'"
_TIMEOUT_S = 10


class PageServer(ThreadingTCPServer):
    """Serves on loopback from threads of its own while it is entered. `relay` brings it the messages."""

    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"

    def __init__(self, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise InputError(f"Port {port}: no page here ({error.strerror}). Choose another with --port.") from None
        self.port = self.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}/"
        self._newest: dict[bytes, tuple[int, bytes]] = {}
        self._lock = threading.Lock()
        self.closed = False
        self._asked_us = self._stamp_us = self._shown_us = 0

    def __enter__(self) -> "PageServer":
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.closed = True
        self.shutdown()
        self.server_close()

    def relay(self, endpoint: str, stop: threading.Event) -> None:
        """Follow the feed at `endpoint`, through any number of runs, until `stop` is set and the feed is quiet.

        It also returns if what listens there is no feed.
        """
        with (
            zmq.Context() as context,
            context.socket(zmq.SUB) as socket,
            socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED) as events,
        ):
            socket.rcvhwm, socket.linger, socket.maxmsgsize, socket.reconnect_ivl = 16, 0, MAX_FEED_BYTES, 50
            socket.subscribe(b"")
            socket.ipv6 = "[" in endpoint
            try:
                socket.connect(endpoint)
            except zmq.ZMQError:
                raise InputError(f"{endpoint}: an endpoint looks like tcp://127.0.0.1:5571 or ipc://PATH.") from None
            greeted = False
            while (waiting := socket.poll(50)) or not stop.is_set():
                if events.poll(0):
                    was_greeted, greeted = greeted, recv_monitor_message(events)["event"] != zmq.EVENT_DISCONNECTED
                    if not (was_greeted or greeted):  # Any other kind of socket hangs up in the handshake.
                        return
                if waiting and len(parts := socket.recv_multipart()) == 2 and parts[0] in TOPICS:
                    with self._lock:
                        self._stamp_us = max(self._stamp_us + 1, _now_us())
                        self._newest[parts[0]] = self._stamp_us, parts[1]

    def news(self, since_us: int) -> bytes:
        """JSON of the messages that came after the `stamp` of an earlier answer."""
        with self._lock:
            self._asked_us, self._shown_us = _now_us(), self._stamp_us
            fresh = [b', "%s": %s' % (topic, text) for topic, (us, text) in self._newest.items() if us > since_us]
            return b'{"stamp": %d%s}' % (self._stamp_us, b"".join(fresh))

    def linger(self, timeout_s: float) -> None:
        """Give an open page the time to fetch the run's last figures."""
        deadline_s = time.monotonic() + timeout_s
        if _now_us() - self._asked_us < 2e6:
            while self._shown_us < self._stamp_us and time.monotonic() < deadline_s:
                time.sleep(0.02)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # A tab that is closed in mid-answer is no news.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: PageServer
    protocol_version = "HTTP/1.1"
    timeout = _TIMEOUT_S
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        # Any web site can point a name of its own at this address. Any port will do, for the sake of SSH tunnels.
        if self.headers.get("Host", "").partition(":")[0] not in ("127.0.0.1", "localhost"):
            return self.send_error(HTTPStatus.FORBIDDEN, f"Open {self.server.url}")
        with suppress(ValueError):
            url = urlsplit(self.path)
            if url.path == "/news":
                return self._send(self.server.news(int(url.query or 0)), "application/json")
            if url.path in _FILES:
                name, kind = _FILES[url.path]
                return self._send(files("photonpipe.view").joinpath(name).read_bytes(), kind)
        return self.send_error(HTTPStatus.NOT_FOUND)

    def _send(self, body: bytes, kind: str) -> None:
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", _POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)
        if self.server.closed:  # An open page must find the server that takes this port next.
            self.close_connection = True

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not worth a line each."""


def _now_us() -> int:
    return time.monotonic_ns() // 1000
