"""Every source passes the contract test, and the test catches each way to break the contract."""

import threading

import numpy as np
import pytest
from msgspec.structs import replace

import photonpipe
from photonpipe.firmware_sim.spad512_server import Spad512Server
from photonpipe.log.recorder import write_recording
from photonpipe.sources.source import Source, Stop
from photonpipe.stream.server import Server
from photonpipe.testing import ContractError, check_source

FRAMES = np.random.default_rng(0).random((3000, 8, 16)) < 0.05


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("emulator", {}),
        ("emulator", {"paced": True}),
        ("emulator", {"trigger": "none"}),
        ("emulator", {"bit_depth": 4, "trial_frames": 10}),
        ("emulator:spad512", {"block_frames": 8}),
    ],
)
def test_the_emulator(name, options):
    check_source(lambda: photonpipe.open(name, **options))


@pytest.mark.parametrize("options", [{}, {"trial_frames": 1100}, {"trial_frames": 100, "paced": True}])
def test_a_file(options, tmp_path):
    np.save(tmp_path / "frames.npy", FRAMES)
    check_source(lambda: photonpipe.open(tmp_path / "frames.npy", frame_period_s=1e-4, **options), trials=4)


@pytest.mark.parametrize("name", ["hazelnut_z1.ptu", "smfbox_6A1.hdf5", "hermes_tantalum.tpx3"])
def test_a_real_instruments_file(name, shared):
    options = {} if name.endswith("ptu") else {"frame_period_s": 1e-3}
    check_source(lambda: photonpipe.open(shared / "recordings" / name, trial_frames=2, **options))


@pytest.mark.parametrize("paced", [False, True])
def test_a_recording(paced, tmp_path):
    with photonpipe.open("emulator", trial_frames=500, block_frames=50) as source:
        write_recording(tmp_path / "raw.h5", source.sensor, [source.read(30) for _ in range(50)])
    check_source(lambda: photonpipe.open(tmp_path / "raw.h5", paced=paced))


@pytest.mark.parametrize("options", [{"trigger": "external"}, {"trigger": "none"}, {"bits": 8, "burst_frames": 2}])
def test_the_camera(options):
    with Spad512Server("emulator:spad512", "127.0.0.1", 0) as server:
        check_source(lambda: photonpipe.open(f"spad512://127.0.0.1:{server.port}", width=32, **options))


@pytest.mark.parametrize("paced", [False, True])
def test_the_zeromq_client(paced):
    def serve_two_runs():
        with server:
            server.serve(until=lambda: server.runs_ended >= 2)

    server = Server(lambda: photonpipe.open("emulator", paced=paced), "tcp://127.0.0.1:*")
    thread = threading.Thread(target=serve_two_runs, daemon=True)
    thread.start()
    check_source(lambda: photonpipe.open(server.endpoint))
    thread.join(30)


class Faulty(Source):
    def __init__(self, on_block=lambda block: block, on_message=lambda message: message):
        self.inner = photonpipe.open("emulator", block_frames=4, ppp_per_frame=0.1, trial_frames=1 << 30)
        self.sensor, self.on_block, self.on_message = self.inner.sensor, on_block, on_message

    def read(self, timeout_s):
        return self.on_block(self.inner.read(timeout_s))

    def control(self, message):
        self.inner.control(self.on_message(message) if isinstance(message, Stop) else message)

    def close(self):
        self.inner.close()


def in_one_buffer(block, buffer=np.zeros(10_000, np.uint32)):  # noqa: B008
    buffer[: len(block.pixels)] = block.pixels
    return replace(block, pixels=buffer[: len(block.pixels)])


def cut_short(block):
    if block.last:
        raise EOFError
    return block


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"on_block": lambda block: replace(block, pixels=block.pixels + 700)}, "outside the sensor"),
        ({"on_block": lambda block: replace(block, pixels=block.pixels * 0)}, "counted twice"),
        ({"on_block": lambda block: replace(block, first_frame=0)}, "starts at frame 0"),
        ({"on_block": lambda block: replace(block, trial=0)}, "came during trial 1"),
        ({"on_block": lambda block: replace(block, truth=99)}, "no class"),
        ({"on_block": lambda block: replace(block, skipped=1, first_frame=1)}, "no Stop had given up"),
        ({"on_block": in_one_buffer}, "reused"),
        ({"on_block": cut_short}, "ended inside a trial"),
        ({"on_message": lambda stop: Stop(stop.trial + 9, 0)}, "did not end"),
    ],
)
def test_a_broken_promise_is_named(fault, message):
    with pytest.raises(ContractError, match=message):
        check_source(lambda: Faulty(**fault), patience_s=1 if "on_message" in fault else 30)
