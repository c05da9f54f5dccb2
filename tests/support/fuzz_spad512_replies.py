"""Feeds the SPAD512 driver damaged conversations, cut into random reads."""

import random
from collections import deque

from photonpipe.drivers.spad512_camera import Acquisition, Camera
from photonpipe.drivers.spad512_link import Link
from photonpipe.errors import PhotonpipeError
from photonpipe.sources.events import check_block

DETAILS = b"1\n2\nsoftware\nfirmware\nhardware\nHardware flavour: 512\nintensity\nDONE"
WORDS = b"DONE", b"ERROR", b"\n", b"1M", b"\xff\x00", b"The breakdown calibration process", b"The breakdown is around"


class ScriptedSocket:
    """Answers each command with the next reply. Silence takes no time, and a long one ends the connection."""

    def __init__(self, replies, rng):
        self.replies, self.rng, self.silences = deque(replies), rng, 0
        self.pending = self.replies.popleft()

    def sendall(self, command):
        self.pending += self.replies.popleft() if self.replies else b""

    def recv_into(self, room):
        assert len(room) > 0, "a read of no bytes looks like a closed connection"
        if not self.pending:
            self.silences += 1
            if self.silences > 4:
                return 0
            raise TimeoutError
        size = self.rng.randint(1, min(len(room), len(self.pending)))
        room[:size], self.pending, self.silences = self.pending[:size], self.pending[size:], 0
        return size

    def settimeout(self, timeout_s):
        assert timeout_s >= 0

    def close(self):
        self.pending = b""
        self.replies.clear()


def damaged(reply, rng):
    start, stop = sorted(rng.choice([0, len(reply), rng.randint(0, len(reply))]) for _ in range(2))
    return reply[:start] + rng.choice([b"", rng.choice(WORDS), rng.randbytes(rng.randint(1, 300))]) + reply[stop:]


def fuzz(inputs: int, seed: int) -> None:
    rng = random.Random(seed)
    for _ in range(inputs):
        bits, frames = rng.choice([1, 1, 8, 12]), rng.randint(1, 3)
        size = frames * 512 * 4 * {1: 1, 8: 8, 12: 16}[bits] // 8
        clean = [b"Hello", DETAILS, b"off", *(rng.randbytes(size) + b"DONE" for _ in range(2))]
        replies = [damaged(reply, rng) if rng.random() < 0.3 else reply for reply in clean]
        try:
            link = Link("fuzz", ScriptedSocket(replies, rng), timeout_s=30)
            camera = Camera(link, Acquisition(bits, width=4, burst_frames=frames, trial_frames=2 * frames))
            for _ in range(100):
                if (block := camera.read(0)) is not None:
                    check_block(block, camera.sensor)
                    if block.last:
                        assert block.end_frame == 2 * frames
                        break
            else:
                raise AssertionError(f"the driver neither ended nor failed on {replies}")
        except PhotonpipeError as error:
            assert replies != clean, error
            assert str(error).isprintable(), error
