"""The real driver on loopback: against replies written out by hand, and against the emulated camera."""

import socket
import threading
import time
from contextlib import contextmanager, suppress

import numpy as np
import pytest
from support.fuzz_spad512_replies import DETAILS, fuzz

import photonpipe
from photonpipe.drivers import spad512_link
from photonpipe.errors import InputError, SourceError
from photonpipe.firmware_sim.spad512_server import Spad512Server
from photonpipe.sources.events import to_dense
from photonpipe.sources.source import Stop

NARROW_FRAME = bytes(512 * 4 // 8)


@contextmanager
def scripted(*replies, details=DETAILS, **options):
    """A camera that answers each `I` with the next reply: bytes, or a list of bytes and pauses in seconds."""
    commands = []

    def serve():
        with suppress(OSError), listener.accept()[0] as client, client.makefile("rb") as lines:
            client.sendall(b"Welcome")
            for reply, line in zip([details, b"Pile-up off", *replies, b""], lines, strict=False):
                commands.append(line.decode().strip())
                for piece in reply if isinstance(reply, list) else [reply]:
                    time.sleep(piece) if isinstance(piece, float) else client.sendall(piece)
            lines.read()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        with photonpipe.open(f"spad512://127.0.0.1:{listener.getsockname()[1]}", **options) as camera:
            yield camera, commands


@contextmanager
def emulated(server_options, **options):
    with (
        Spad512Server("emulator:spad512", "127.0.0.1", 0, **server_options) as server,
        photonpipe.open(f"spad512://127.0.0.1:{server.port}", **options) as camera,
    ):
        yield camera, server


def read_trial(camera):
    blocks = []
    while not (blocks and blocks[-1].last):
        blocks.append(camera.read(30))
    return blocks


def pictures(camera):
    frames = [to_dense(block, camera.sensor.pixels) for block in read_trial(camera)]
    return np.concatenate(frames).reshape(-1, camera.sensor.height, camera.sensor.width)


@pytest.mark.parametrize(
    ("flavour", "height", "width", "command"),
    [(b"512", 512, None, "I,1,10,1,0,1,0,1"), (b"1M (color)", 1024, 8, "I,1,10,1,0,1,0,1,8")],
)
def test_binary_frames_follow_the_vendors_formula(flavour, height, width, command):
    columns = width or height
    lit = [(0, 0), (0, columns - 1), (1, 2), (300, 5), (height - 1, 0)]
    frame = bytearray(height * columns // 8)
    for row, column in lit:
        bit = column * height + (height - 1 - row)
        frame[bit // 8] |= 0x80 >> bit % 8
    details = DETAILS.replace(b"512", flavour)
    with scripted(frame + b"DONE", details=details, width=width, trial_frames=1) as (camera, commands):
        assert list(map(tuple, np.argwhere(pictures(camera)[0]))) == lit
    assert commands == ["D", "PU,0", command]


@pytest.mark.parametrize(("bits", "dtype", "time_field"), [(4, "u1", "2500"), (8, "u1", "2.5"), (12, "<u2", "2.5")])
def test_deeper_frames_are_row_major_and_have_their_own_unit_of_time(bits, dtype, time_field):
    counts = np.random.default_rng(0).integers(0, 1 << bits, (2, 512, 16)).astype(dtype)
    options = {"bits": bits, "width": 16, "frame_period_s": 2.5e-3, "trial_frames": 2}
    with scripted(counts.tobytes() + b"DONE", **options) as (camera, commands):
        np.testing.assert_array_equal(pictures(camera), counts)
    assert commands[-1] == f"I,{bits},{time_field},2,0,1,0,1,16"


def test_pixels_that_spell_done_or_error_are_pixels_even_before_a_pause():
    pieces = [b"DONE", 0.3, b"Overheated ERROR", 0.3, bytes(2023) + b"ERROR", 0.3, b"DO", 0.2, b"NE"]
    with scripted(pieces, bits=8, width=4, trial_frames=1) as (camera, _):
        assert pictures(camera).astype(np.uint8).tobytes() == b"DONEOverheated ERROR" + bytes(2023) + b"ERROR"


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (b"No such mode. ERROR", "failed with 'No such mode. ERROR'"),
        ([NARROW_FRAME[:-2], b"Buffer overflow ER", 0.01, b"ROR\n"], "failed with 'Buffer overflow ERROR'"),
        (NARROW_FRAME + b"\x00DONE", "did not end a burst with DONE"),
        (NARROW_FRAME[1:] + b"DONE", "1 bytes short"),
    ],
)
def test_no_frame_of_a_burst_that_ends_badly_is_handed_out(reply, message):
    with (
        scripted(reply, width=4, burst_frames=1, timeout_s=1) as (camera, _),
        pytest.raises(SourceError, match=message),
    ):
        camera.read(30)


def test_stray_bytes_between_bursts_cannot_shift_the_next_frames():
    with scripted(NARROW_FRAME + b"DONE?", NARROW_FRAME[1:] + b"DONE", width=4, burst_frames=1) as (camera, _):
        assert camera.read(30).frames == 1
        with pytest.raises(SourceError, match="unasked"):
            camera.read(30)


def test_a_burst_is_asked_for_again_after_the_breakdown_calibration():
    notice = [b"The breakdown calibration process has started.\n", 0.3, b"The breakdown is around 23 V\n"]
    with scripted(notice, NARROW_FRAME + b"DONE", width=4, trial_frames=1) as (camera, commands):
        assert pictures(camera).sum() == 0
    assert commands[2] == commands[3]


def test_a_burst_longer_than_the_buffer_comes_through_whole(monkeypatch):
    monkeypatch.setattr(spad512_link, "BUFFER_BYTES", 5000)
    counts = np.random.default_rng(0).integers(0, 256, (100, 512, 4), np.uint8)
    with scripted(counts.tobytes() + b"DONE", bits=8, width=4, trial_frames=100) as (camera, _):
        np.testing.assert_array_equal(pictures(camera), counts)


def test_it_waits_for_a_trigger_past_its_time_out_and_only_at_the_start_of_a_trial():
    burst = NARROW_FRAME + b"DONE"
    options = {"width": 4, "trigger": "external", "burst_frames": 1, "trial_frames": 2, "timeout_s": 1}
    with scripted([1.5, burst], burst, burst, burst, **options) as (camera, commands):
        assert camera.read(0.01) is None
        assert len(pictures(camera)) == len(pictures(camera)) == 2
    assert [command.split(",")[4] for command in commands[2:]] == ["1", "0", "1", "0"]


def test_another_kind_of_server_is_not_taken_for_a_camera():
    with pytest.raises(SourceError, match="did not describe itself"), scripted(details=b"400 Bad Request"):
        pass


def test_an_absent_camera_is_explained():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        name = f"spad512://127.0.0.1:{unheard.getsockname()[1]}"
        with pytest.raises(SourceError, match="no camera answers"):
            photonpipe.open(name, timeout_s=0.3)
        for option in {"bits": 5}, {"burst_frames": 130_001}, {"trigger": "x"}, {"frame_period_s": float("nan")}:
            with pytest.raises(InputError):
                photonpipe.open(name, **option)
    with pytest.raises(InputError, match="HOST:PORT"):
        photonpipe.open("spad512://127.0.0.1:port")


def test_a_stop_drains_the_burst_and_every_frame_is_accounted_for(tmp_path):
    (tmp_path / "labels.txt").write_text("cat\ndog\n")
    with emulated({}, burst_frames=40, labels=tmp_path / "labels.txt") as (camera, server):
        first = camera.read(30)
        camera.control(Stop(0, 45))
        blocks = [first, *read_trial(camera)]
        assert sum(block.frames for block in blocks) == 45
        assert [block.first_frame for block in blocks if block.pause_s > 0] == [40]
        second = camera.read(30)
        camera.control(Stop(1, 0))
        (end,) = read_trial(camera)
        assert (second.trial, second.first_frame, second.frames + end.skipped, end.end_frame) == (1, 45, 40, 85)
        assert [camera.sensor.class_names[block.truth] for block in (first, second)] == ["cat", "dog"]
        assert [command.split(",")[3] for command in server.commands if command[0] == "I"] == ["40", "5", "40"]


@pytest.mark.parametrize("bits", [1, 8, 12])
def test_the_emulated_scene_arrives_upright_however_the_reads_are_split(bits):
    scene = np.zeros((1, 512, 512), np.uint8)
    scene[0, 10:30, 100:400] = 255
    perfect = {"dark_share": 0, "dark_rate_hz": 0, "hot_share": 0, "crosstalk": 0, "ppp_per_frame": 5}
    with emulated({"scenes": scene, "split_bytes": 4099, "calibrating": 1, **perfect}, bits=bits, trial_frames=2) as (
        camera,
        _,
    ):
        seen = pictures(camera).any(axis=0)
    assert not seen[scene[0] == 0].any()
    assert seen[scene[0] > 0].mean() > 0.8


@pytest.mark.parametrize(
    ("fault", "message"),
    [("error", "failed with .*ERROR"), ("disconnect", "closed the conn"), ("stall", "fell silent")],
)
def test_an_emulated_fault_ends_the_run_with_its_cause(fault, message):
    with emulated({"fault": fault, "fault_burst": 1, "fault_bytes": 40_000}, burst_frames=4, timeout_s=1.5) as (
        camera,
        _,
    ):
        assert camera.read(30).frames == 4
        with pytest.raises(SourceError, match=message):
            camera.read(30)


def test_closing_does_not_wait_for_a_long_burst():
    with emulated({"paced": True}, frame_period_s=0.01, burst_frames=6000) as (camera, _):
        assert camera.read(0.05) is None
        began_s = time.monotonic()
        camera.close()
        assert time.monotonic() - began_s < 1


def test_damaged_replies_give_frames_or_an_error():
    fuzz(1500, seed=0)
