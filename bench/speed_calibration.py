"""Calibration, the hot-pixel guard and the camera driver, each beside what a lab would write in numpy."""

import socket
import threading
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from measure import Row, best_time

import photonpipe
from photonpipe.drivers.spad512_layout import decode_frames
from photonpipe.pixelmap.calibration import Calibration
from photonpipe.pixelmap.guard import Guard
from photonpipe.pixelmap.mapping import Mapping, build_pixel_map
from photonpipe.pixelmap.measuring import from_dark, stack_frames
from photonpipe.sources.block import Block, Sensor

BURST_FRAMES = 128
BURSTS = 8


def dark_burst(side: int) -> np.ndarray:
    """Packed frames with a SPAD512's dark counts and hot pixels."""
    rng = np.random.default_rng(0)
    chance = np.where(rng.random(side * side) < 0.05, 0.025, 0.00025)
    return np.array([np.packbits(rng.random(side * side, "f4") < chance) for _ in range(BURST_FRAMES)])


def play_camera(listener: socket.socket, side: int, burst: bytes) -> None:
    """Answers from memory, so that the client alone is timed."""
    with suppress(OSError):
        while True:
            with listener.accept()[0] as client, client.makefile("rb") as commands:
                client.sendall(b"Hello")
                for command in commands:
                    client.sendall(burst if command.startswith(b"I") else b"1\n2\n3\n4\n5\n%dM\n" % (side // 1024))


def camera_row(side: int) -> Row:
    burst = dark_burst(side).tobytes() + b"DONE"
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=play_camera, args=(listener, side, burst), daemon=True).start()
        with photonpipe.open(f"spad512://127.0.0.1:{listener.getsockname()[1]}", burst_frames=BURST_FRAMES) as camera:
            ours_s = best_time(lambda: stack_frames(camera, BURSTS * BURST_FRAMES)) / BURSTS
        with socket.create_connection(listener.getsockname()) as client, client.makefile("rb") as replies:
            replies.read(len(b"Hello"))

            def in_numpy() -> np.ndarray:
                client.sendall(b"I\n")
                bits = np.unpackbits(np.frombuffer(replies.read(len(burst)), np.uint8)[:-4])
                return np.rot90(bits.reshape(-1, side, side).sum(axis=0, dtype=np.uint16))

            baseline_s = best_time(in_numpy)
    feature = f"Dark frames summed from a camera's socket, {side}x{side}"
    return Row(feature, "frame", ours_s / BURST_FRAMES, "np.unpackbits and sum", baseline_s / BURST_FRAMES)


def calibration_row(side: int, frames: int) -> Row:
    """The emulator makes the frames on both sides, so its time is in both."""
    options = {"scenes": "dark", "height": side, "width": side, "trial_frames": frames}

    def ours() -> Calibration:
        with photonpipe.open("emulator:spad512", **options) as source:
            return from_dark(stack_frames(source, frames))

    def in_numpy() -> np.ndarray:
        counts = np.zeros(side * side, np.int64)
        with photonpipe.open("emulator:spad512", **options) as source:
            while not (block := source.read(60)).last:
                counts += np.bincount(block.pixels, minlength=counts.size)
        return counts > 10 * np.median(counts)

    feature = f"Dark calibration with its checks, {side}x{side}"
    return Row(feature, "frame", best_time(ours, 2) / frames, "np.bincount, no checks", best_time(in_numpy, 2) / frames)


def guard_row(side: int, frames: int) -> Row:
    rng, sensor = np.random.default_rng(0), Sensor(name="flat", height=side, width=side)
    lit = (np.packbits(rng.random((frames, side * side), "f4") < 0.002, axis=1) for _ in range(20_000_000 // side**2))
    blocks = [Block(0, 0, *decode_frames(packed, side, side, 1)) for packed, _ in zip(lit, range(2000), strict=False)]
    blocks *= 32  # Long enough for the guard to rest between its windows, as it does in a run.
    guard = Guard(sensor, build_pixel_map(sensor.shape, sensor.shape, Mapping()), roughness=0.3)
    counts = np.zeros(sensor.pixels, np.int64)

    def ours() -> None:
        guard.forget()
        for block in blocks:
            guard.inspect(block)

    def in_numpy() -> None:
        for block in blocks:
            np.add.at(counts, block.pixels, 1)

    feature = f"Hot-pixel guard, {side}x{side}, {frames} frames a block"
    return Row(feature, "block", best_time(ours) / len(blocks), "np.add.at alone", best_time(in_numpy) / len(blocks))


def rows() -> Iterator[Row]:
    yield camera_row(512)
    yield camera_row(1024)
    yield calibration_row(28, 20_000)
    yield calibration_row(512, 20_000)
    yield guard_row(28, 50)
    yield guard_row(512, 4)


if __name__ == "__main__":
    for row in rows():
        print(f"{row.feature}: {row.ours_s * 1e6:.2f} us a {row.unit}, {row.speedup:.2f} times {row.baseline}")
