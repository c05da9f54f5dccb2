"""The commands as a user types them."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
import tomllib

import numpy as np
import pytest
from support.emulated import read_trial
from support.serving import await_line, children, command, eventually, is_running

import photonpipe
from photonpipe.cli.main import main


@pytest.fixture
def refusal(monkeypatch, tmp_path):
    """The one line with which a command ends, in this process."""

    def run(line):
        monkeypatch.setattr(sys, "argv", ["photonpipe", *line.split()])
        with pytest.raises(SystemExit) as ending:
            main()
        assert ending.value.code.startswith("photonpipe: ") and "\n" not in ending.value.code
        return ending.value.code

    monkeypatch.chdir(tmp_path)
    handler = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, handler)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("replay missing.npy --model mnist", "missing.npy"),
        ("replay small.npy --model mnist --trial-frames 5", "28x28"),
        ("attach emulator --model notes.txt", "not an ONNX model"),
        ("attach emulator --model mnist --error 0.00001", "The least that it can"),
        ("attach emulator --model mnist --out notes.txt", "exists"),
        ("attach emulator --model mnist --out no/such/folder.h5", "no/such"),
        ("attach emulator --model mnist --set colour=red", "colour"),
        ("attach emulator --model mnist --set seed", "NAME=VALUE"),
        ("attach emulator", "--model"),
        ("attach ipc://nobody --model mnist --set timeout_s=0.2", "no server answered"),
        ("attach htp://127.0.0.1 --model mnist", "no driver is called htp"),
        ("replay small.npy --model mnist --out small.npy --overwrite", "both"),
        ("serve emulator --bind 5555", "SCHEME://HOST:PORT"),
        ("keygen notes.txt", "exists"),
    ],
)
def test_a_mistake_gets_one_clear_line(refusal, tmp_path, line, message):
    np.save(tmp_path / "small.npy", np.zeros((10, 5, 5), bool))
    (tmp_path / "notes.txt").write_text("mine")
    assert message in refusal(line)
    assert (tmp_path / "notes.txt").read_text() == "mine" and np.load(tmp_path / "small.npy").shape == (10, 5, 5)


def test_input_past_the_limits_is_refused_under_a_memory_cap(tmp_path):
    np.lib.format.open_memmap(tmp_path / "wide.npy", "w+", np.uint8, (2, 20_000, 20_000))
    script = """if True:
        import photonpipe
        from photonpipe.stream import wire
        huge_block = wire.encode(wire.BLOCK, 0) + b"\\xff" * 8 + bytes(56)
        for attempt in (
            lambda: photonpipe.open("wide.npy"),
            lambda: photonpipe.open("emulator", height=100_000, width=100_000),
            lambda: wire.decode_block(huge_block, 4096 * 4096),
            lambda: wire.decode_sensor(wire.encode(2, 0, tail=b'{"name": "", "height": 99999, "width": 99999}')),
        ):
            try:
                attempt()
            except photonpipe.PhotonpipeError:
                print("refused")
    """
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=60,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (600 << 20, 600 << 20)),
    )
    assert done.stdout.split() == ["refused"] * 4, done.stderr


def test_a_users_array_replays_as_it_pushes(cli, tmp_path):
    with photonpipe.open("emulator") as source:
        trials = [read_trial(source, 250)[..., 0] for _ in range(10)]
    np.save(tmp_path / "frames.npy", np.concatenate(trials))
    (tmp_path / "labels.txt").write_text("\n".join("0123456789"))
    options = "--model=mnist", "--trial-frames=250", "--labels=labels.txt", "--out=run.h5"
    summary = cli("replay", "frames.npy", *options, cwd=tmp_path).stdout
    pushed, classifier = [], photonpipe.Classifier("mnist")
    for frames in trials:
        classifier.reset()
        pushed.append(classifier.push(frames))
    logged = photonpipe.load_run(tmp_path / "run.h5").trials
    assert logged["truncated"].tolist() == [decision is None for decision in pushed]
    assert logged["frames"].tolist() == [decision.frames if decision else 250 for decision in pushed]
    assert logged["truth"].tolist() == list(range(10))
    assert f"{pushed.count(None)} truncated and counted apart" in summary


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_closes_the_files_and_leaves_no_child(tmp_path, ending):
    options = "--trials=1000000", "--out=run.h5", "--record=raw.h5"
    with command("demo", *options, cwd=tmp_path, start_new_session=True) as demo:
        await_line(demo, "trial 4")
        started = children(demo.pid)
        time.sleep(0.1)
        (os.killpg if ending == signal.SIGINT else os.kill)(demo.pid, ending)  # A terminal signals the whole job.
        summary, complaints = demo.communicate(timeout=20)
    assert demo.returncode == 130 and "frames sent" in summary and "Traceback" not in complaints
    assert len(started) == 3 and not any(map(is_running, started))
    run = photonpipe.load_run(tmp_path / "run.h5")
    assert run.finished and len(run) >= 5
    with photonpipe.open(tmp_path / "raw.h5") as source:
        replayed = [decision.photons for decision in photonpipe.run(source, "mnist")]
    assert replayed[: len(run) - 1] == run.trials["photons"][:-1].tolist()


def test_a_killed_demo_leaves_no_child(tmp_path):
    with command("demo", "--trials=1000000", "--out=run.h5", cwd=tmp_path) as demo:
        await_line(demo, "trial 0")
        started = children(demo.pid)
        demo.kill()
        eventually(lambda: not any(map(is_running, started)))
    assert len(started) == 2 and not photonpipe.load_run(tmp_path / "run.h5").finished


def test_the_version_is_the_projects(cli, pytestconfig):
    assert cli("--version").stdout.strip() == tomllib.loads(pytestconfig.inipath.read_text())["project"]["version"]


def test_bench_reports_every_figure(cli):
    figures = json.loads(cli("bench", "--json", "--seconds=0.1").stdout)
    assert min(figures["cost"].values()) > 0 and figures["rates"][0]["rate_hz"] == 100_000
    for times in *figures["latency"]["latency"].values(), figures["bare_hop"]:
        assert 0 < times["p50_s"] <= times["p99_s"] <= times["p999_s"] <= times["max_s"]
