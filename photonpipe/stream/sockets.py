"""The few socket calls that happen once a block, without the cost of pyzmq's enums and conveniences."""

import time

import zmq
from zmq.backend import Socket

from ..sources.pacing import give_way

_EVENTS, _MORE = zmq.SocketOption.EVENTS, zmq.SocketOption.RCVMORE
_READABLE, _NO_WAIT, _PART = int(zmq.POLLIN), int(zmq.DONTWAIT), int(zmq.DONTWAIT | zmq.SNDMORE)


def has_message(socket: zmq.Socket[bytes]) -> bool:
    return bool(Socket.get(socket, _EVENTS) & _READABLE)  # type: ignore[operator]


def comes_soon(socket: zmq.Socket[bytes], spin_s: float) -> bool:
    """Wait for a message without sleeping, since a core that has slept wakes slowly and with cold caches."""
    deadline_s = time.perf_counter() + spin_s
    while not has_message(socket):
        if time.perf_counter() >= deadline_s:
            return False
        give_way()
    return True


def receive(router: zmq.Socket[bytes]) -> tuple[bytes, bytes]:
    """The sender and its message. Further parts are no part of the format, and are dropped."""
    peer, message = router.recv(), router.recv()
    while Socket.get(router, _MORE):
        router.recv()
    return peer, message


def send(dealer: zmq.Socket[bytes], message: bytes) -> bool:
    """Never waits. False if the other end has long stopped reading."""
    try:
        Socket.send(dealer, message, _NO_WAIT)
    except zmq.Again:
        return False
    return True


def send_to(router: zmq.Socket[bytes], peer: bytes, message: bytes) -> bool:
    """Never waits. False if the peer has gone, or has long stopped reading."""
    try:
        Socket.send(router, peer, _PART)
        Socket.send(router, message, _NO_WAIT)
    except zmq.ZMQError:
        return False
    return True
