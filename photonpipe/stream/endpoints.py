"""Which endpoints a server may bind."""

import ipaddress
import socket
from pathlib import Path

import zmq

from ..errors import InputError, SourceError


def is_local(endpoint: str) -> bool:
    scheme, _, address = endpoint.partition("://")
    host = address.rpartition(":")[0].strip("[]")
    try:
        return scheme == "ipc" or host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def bind(server: zmq.Socket[bytes], endpoint: str) -> str:
    """Gives the endpoint as bound, with the port that a `*` stood for."""
    scheme, _, address = endpoint.partition("://")
    if scheme not in ("tcp", "ipc"):
        raise InputError(f"{endpoint}: an endpoint looks like tcp://127.0.0.1:5555 or ipc://PATH.")
    if scheme == "ipc":
        _refuse_takeover(address)
    try:
        server.ipv6 = "[" in address
        server.bind(endpoint.replace("//localhost:", "//127.0.0.1:"))
    except zmq.ZMQError as error:
        cause = zmq.strerror(error.errno or 0)
        raise SourceError(f"{endpoint}: cannot serve here ({cause}). Try another --bind.") from None
    return server.getsockopt_string(zmq.LAST_ENDPOINT)


def _refuse_takeover(address: str) -> None:
    """ZeroMQ would silently delete whatever is at the path, be it another server's socket or a user's file."""
    path = Path(address)
    if not path.exists():
        return
    with socket.socket(socket.AF_UNIX) as probe:
        if not path.is_socket() or probe.connect_ex(address) == 0:
            raise SourceError(f"ipc://{address}: a file or another server is there. Try another --bind.")
