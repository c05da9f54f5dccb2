"""A bare hop: pyzmq alone between two processes, paced as a sensor is. As a program, this is the sending end."""

import struct
import subprocess
import sys
import time

import numpy as np
import zmq

from ..errors import SourceError
from ..kernels import F64
from ..sources.pacing import wait_until

_MESSAGE = struct.Struct("<q88x")  # As long as a block of one frame.
_WARM_UP_MESSAGES = 200


def measure_hops(rate_hz: float, seconds: float) -> F64:
    """The seconds from each message's departure to its arrival, over TCP on loopback."""
    messages = int(rate_hz * seconds) + _WARM_UP_MESSAGES
    with zmq.Context() as context, context.socket(zmq.PULL) as socket:
        socket.rcvtimeo = 30_000
        endpoint = f"tcp://127.0.0.1:{socket.bind_to_random_port('tcp://127.0.0.1')}"
        with subprocess.Popen([sys.executable, "-P", "-m", __name__, endpoint, str(rate_hz), str(messages)]) as sender:
            try:
                hops_ns = [-_MESSAGE.unpack(socket.recv())[0] + time.perf_counter_ns() for _ in range(messages)]
            except zmq.Again:
                raise SourceError("the benchmark's sending process fell silent.") from None
            finally:
                sender.kill()
    return np.array([hop_ns / 1e9 for hop_ns in hops_ns[_WARM_UP_MESSAGES:]])


def _send(endpoint: str, rate_hz: float, messages: int) -> None:
    with zmq.Context() as context, context.socket(zmq.PUSH) as socket:
        socket.linger = socket.sndtimeo = 1000
        socket.connect(endpoint)
        start_ns = time.perf_counter_ns()
        for index in range(messages):
            socket.send(_MESSAGE.pack(wait_until(start_ns + int(index * 1e9 / rate_hz))))


if __name__ == "__main__":
    _send(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]))
