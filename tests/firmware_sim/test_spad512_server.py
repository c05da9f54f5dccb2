"""The emulated SPAD512 through a bare socket, so that nothing here rests on the driver."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from support.emulated import emulate

from photonpipe.errors import InputError, SourceError
from photonpipe.firmware_sim.spad512_server import Spad512Server

NAME = "emulator:spad512"
FRAME_BYTES = 512 * 512 // 8
TWO_FRAMES = b"I,1,10,2,0,1,0,1\n"


@contextmanager
def client(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as link, link.makefile("rb") as replies:
        assert replies.readline()

        def ask(command, size=None):
            link.sendall(command)
            return replies.readline() if size is None else replies.read(size)

        ask.link, ask.replies = link, replies
        yield ask


@contextmanager
def connected(name=NAME, **options):
    with Spad512Server(name, **options) as server, client(server) as ask:
        yield ask


def refusal(ask):
    return ask.replies.readline() + ask.replies.read(5)


@pytest.mark.parametrize(("side", "row", "column"), [(512, 3, 200), (1024, 1000, 7)])
def test_one_lit_pixel_is_the_bit_that_the_formula_names(side, row, column):
    options = {"rates": [[[30]]], "height": side, "width": side, "place": f"{row},{column}"}
    expected, bit = bytearray(side * side // 8), column * side + (side - 1 - row)
    expected[bit // 8] = 128 >> bit % 8
    with connected("emulator", **options) as ask:
        assert ask(b"I,1,10,1,0,1,0,1", len(expected) + 4) == expected + b"DONE"
        lines = [ask(b"D\n"), *(ask.replies.readline() for _ in range(6))]
        assert (b"1M" in lines[5]) == (side == 1024)


@pytest.mark.parametrize("split_bytes", [None, 3])
def test_bursts_continue_the_emulators_own_frames(split_bytes):
    options = {"afterpulsing": 0, "ppp_per_frame": 0.1}
    with connected(split_bytes=split_bytes, **options) as ask:
        replies = [ask(b"I,1,10,2,0,1,0,1,64", 2 * 4096 + 4) for _ in range(2)]
    assert {reply[-4:] for reply in replies} == {b"DONE"}
    bits = np.unpackbits(np.frombuffer(b"".join(reply[:-4] for reply in replies), np.uint8)).reshape(4, 64, 512)
    np.testing.assert_array_equal(
        np.rot90(bits, 1, (1, 2)), emulate(4, NAME, region=(0, 0, 512, 64), **options)[..., 0]
    )


@pytest.mark.parametrize(
    ("bits", "time", "period_s", "pile_up", "dtype"),
    [(4, 40, 4e-5, 0, "u1"), (8, 0.5, 5e-4, 0, "u1"), (8, 0.5, 5e-4, 1, "<u2"), (10, 80, 0.08, 0, "<u2")],
)
def test_multi_bit_frames_are_row_major_and_collect_more_light(bits, time, period_s, pile_up, dtype):
    readout = {"bit_depth": bits, "frame_period_s": period_s, "region": (0, 0, 512, 8)}
    expected = emulate(2, NAME, ppp_per_frame=0.125 * round(period_s / 1e-5), **readout).astype(dtype).tobytes()
    with connected(ppp_per_frame=0.125, pile_up=not pile_up) as ask:
        ask(f"PU,{pile_up}\n".encode())
        assert ask(f"I,{bits},{time},2,0,1,0,1,8".encode(), len(expected) + 4) == expected + b"DONE"


def test_what_changes_the_scene():
    options = {"rates": 30 * np.eye(5)[:, None], "height": 512, "width": 512, "place": "511,0", "bursts_per_scene": 3}
    with Spad512Server("emulator", **options) as server, client(server) as ask:

        def scene(trigger):
            return ask(b"I,1,10,1,%d,1,0,1" % trigger, FRAME_BYTES + 4).index(128) // 64

        assert [scene(trigger) for trigger in (1, 0, 1, 0, 0, 0)] == [0, 0, 1, 1, 1, 2]
        server.show(4)
        assert scene(1) == server.showing(4).truth == 4


def test_text_commands_after_the_breakdown_calibration():
    with connected(calibrating=1, text_ending="DONE\n") as ask:
        assert b"calibration process will start soon" in ask(b"R")
        assert b"The breakdown is around" in ask.replies.readline()
        assert len(ask(b"R").split(b",")) == 6
        ask(b"V,5.5")
        assert ask(b"V").endswith(b",5.5DONE\n")


def test_bad_commands_end_in_error_and_the_server_goes_on():
    bursts = ["5,10,1,0,1,0,1", "1,nan,1,0,1,0,1", "1,10,130001,0,1,0,1", "1,10,1,0,1,0,1,48", "1,10,1,0,1,1,1", "1,x"]
    with connected() as ask:
        for command in b"X", b"\xff\xfe", b"V,high", *(b"I," + burst.encode() for burst in bursts):
            ask.link.sendall(command)
            assert refusal(ask).endswith(b"\nERROR")
        assert ask(TWO_FRAMES, 2 * FRAME_BYTES + 4).endswith(b"DONE")


@pytest.mark.parametrize("fault", ["error", "disconnect", "stall"])
def test_a_fault_comes_once_where_it_is_asked_for(fault):
    with Spad512Server(NAME, fault=fault, fault_burst="1", fault_bytes=40_000) as server:
        with client(server) as ask:
            assert ask(TWO_FRAMES, 2 * FRAME_BYTES + 4).endswith(b"DONE")
            assert len(ask(TWO_FRAMES, 40_000)) == 40_000
            if fault == "error":
                assert refusal(ask) == b"The acquisition failed\nERROR"
            elif fault == "disconnect":
                assert ask.replies.read(1) == b""
            else:
                ask.link.settimeout(0.3)
                with pytest.raises(TimeoutError):
                    ask.replies.read(1)
        with client(server) as ask:
            assert ask(TWO_FRAMES, 2 * FRAME_BYTES + 4).endswith(b"DONE")


def test_a_client_may_leave_in_a_burst_and_a_paced_burst_takes_its_time():
    with Spad512Server(NAME, paced=True) as server:
        with client(server) as ask:
            ask(b"I,1,10,130000,0,1,0,1", 100)
        with client(server) as ask:
            start_s = time.perf_counter()
            assert ask(b"I,1,50000,2,0,1,0,1,4", 516).endswith(b"DONE")
            assert time.perf_counter() - start_s >= 0.099


def test_the_serve_command_plays_the_camera():
    arguments = ["serve", NAME, "--bind", "spad512://127.0.0.1:0", "--seed", "4", "--set", "split_bytes=5000"]
    with subprocess.Popen([sys.executable, "-m", "photonpipe", *arguments], stdout=subprocess.PIPE) as process:
        try:
            port = int(process.stdout.readline().rpartition(b":")[2])
            with client(SimpleNamespace(port=port)) as ask, connected(seed=4) as ask_in_process:
                assert ask(TWO_FRAMES, 2 * FRAME_BYTES + 4) == ask_in_process(TWO_FRAMES, 2 * FRAME_BYTES + 4)
        finally:
            process.terminate()
            process.wait(30)


def test_what_cannot_be_served():
    for name, options, message in [
        ("emulator", {}, "512x512"),
        ("capture.bin", {}, "only the emulator"),
        (NAME, {"bit_depth": 4}, "client sets the readout"),
        (NAME, {"fault": "fire"}, "Choose from"),
    ]:
        with pytest.raises(InputError, match=message):
            Spad512Server(name, **options)
    with Spad512Server(NAME) as server, pytest.raises(SourceError, match="another port"):
        Spad512Server(NAME, port=server.port)
