import itertools
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import psutil
import pytest
from support.cluster import is_alive, wait_for
from support.sweeps import assert_same_points, in_this_process, sweep_in_this_process
from typer.testing import CliRunner

import photonpipe
from photonpipe.cli.main import build_app
from photonpipe.errors import InputError, PhotonpipeError
from photonpipe.sweep.file import load_sweep
from photonpipe.sweep.grid import Grid
from photonpipe.sweep.run import sweep

SMALL = {"models": "mnist-fast", "trials": 20}
SAME_IN_A_RUN = "label", "truth", "frames", "photons", "confidence", "forced"


@pytest.fixture
def ran(tmp_path, monkeypatch):
    """The jobs that were run, here and in `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    with in_this_process(jobs := []):
        yield jobs


def command(line):
    return CliRunner().invoke(build_app(), ["sweep", *shlex.split(line)], catch_exceptions=False)


def interrupt_at(points):
    def progress(done, total):
        if done == points:
            raise KeyboardInterrupt

    return progress


def test_each_point_is_the_run_with_its_settings(ran):
    printed = command(
        "--model mnist-fast,mnist --error 0.05 --exposure-frames 100 --ppp-per-frame 0.005 "
        "--vary dark-rate-hz=0,40 --set gain_spread=0.1 --flip --seed 3 --trials 10 --out s.h5"
    ).output
    points = load_sweep("s.h5").points
    grid = list(itertools.product(["mnist-fast", "mnist"], [0, 40], [(0.05, None), (None, 100)]))
    assert len(points) == len(grid) == printed.count(" PPP")
    for point, (model, dark_rate_hz, (error, frames)) in zip(points, grid, strict=True):
        settings = {"model": model, "dark_rate_hz": dark_rate_hz, "error": error, "exposure_frames": frames}
        assert point.settings.items() >= settings.items()
        classifier = photonpipe.Classifier(model, error=error, exposure_frames=frames)
        with photonpipe.open(
            "emulator", ppp_per_frame=0.005, dark_rate_hz=dark_rate_hz, gain_spread=0.1, seed=3
        ) as source:
            decisions = list(photonpipe.run(source, classifier, trials=10, flip=True))
        for name in "frames", "photons":
            assert point.run.trials[name].tolist() == [getattr(decision, name) for decision in decisions]
        assert point.run.trials["label"].tolist() == [-1 if d.label is None else d.label for d in decisions]
    assert list(Path().iterdir()) == [Path("s.h5")]


def test_the_table_has_a_row_of_figures_for_each_point(ran):
    result = sweep(Grid(errors=0.05, exposure_frames=np.array([30, 60]), vary={"seed": range(2)}, **SMALL), "s.h5")
    table = pd.DataFrame(result.table)
    assert repr(result) == "<Sweep 's.h5': 6 points over error, exposure_frames, seed>"
    assert table["seed"].tolist() == [0, 0, 0, 1, 1, 1]
    assert table.dropna(subset="exposure_frames")["mean_frames"].tolist() == [30, 60, 30, 60]
    wrong = [np.mean(point.run.trials["label"] != point.run.trials["truth"]) for point in result.points]
    assert table["measured_error"].tolist() == wrong


def test_recordings_are_swept_as_they_were_run(ran):
    for seed in 1, 2:
        with photonpipe.open("emulator", seed=seed) as source:
            files = {"out": f"live{seed}.h5", "record": f"raw,{seed}.h5"}
            list(photonpipe.run(source, "mnist-fast", error=0.05, trials=15, **files))
    command("raw,1.h5 raw,2.h5 --model mnist-fast --error 0.05 --out s.h5")
    for seed, point in enumerate(load_sweep("s.h5").points, 1):
        for name in SAME_IN_A_RUN:
            np.testing.assert_array_equal(point.run.trials[name], photonpipe.load_run(f"live{seed}.h5").trials[name])
    with pytest.raises(InputError, match="is one of the inputs"):
        sweep(Grid(sources="raw,1.h5"), "raw,1.h5", overwrite=True)


def test_resuming_runs_only_what_is_missing_or_has_changed(ran):
    for name in "a.npy", "b.npy":
        np.save(name, np.full((28, 28), 5.0))
    grid = Grid(vary={"dark_map": ["a.npy", "b.npy"], "seed": [0, 1]}, **SMALL)
    with pytest.raises(KeyboardInterrupt):
        sweep(grid, "s.h5", progress=interrupt_at(3))
    assert not Path("s.h5").exists()
    np.save("b.npy", np.full((28, 28), 50, np.float32))
    ran.clear()
    resumed = sweep(grid, "s.h5")
    assert [job.options["dark_map"] for job in ran] == ["b.npy", "b.npy"]
    assert_same_points(resumed, sweep(grid, "afresh.h5"))


def test_a_failed_point_costs_no_other(ran):
    grid = Grid(vary={"dark_rate_hz": [0, -1, 5]}, **SMALL)
    with pytest.raises(PhotonpipeError, match=r"1 of 3 points failed.*At dark_rate_hz=-1: .*cannot be -1"):
        sweep(grid, "s.h5")
    assert load_sweep("s.h5").table["dark_rate_hz"].tolist() == [0, 5]
    ran.clear()
    mended = sweep(Grid(vary={"dark_rate_hz": [0, 1, 5]}, **SMALL), "s.h5", overwrite=True)
    assert (len(ran), len(mended.points)) == (1, 3)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--vary dark_rate_hz", "write it as NAME=VALUE"),
        ("--vary dark_rate_hz=", "has no value"),
        ("--vary dark_rat_hz=1,2", "Did you mean dark_rate_hz"),
        ("--vary dark_rate_hz=nan", "finite numbers"),
        ("--vary error=0.1", "an axis of its own"),
        ("--vary seed=1 --set seed=2", "both varied and set"),
        ("--error 0,02", "numbers above zero"),
        ("--error 2%", "numbers above zero"),
        ("--error ,", "has no value"),
        ("--exposure-frames 1.5", "whole numbers"),
        ("--model mnits", "no such model"),
        ("--paced", "Sweep it unpaced"),
        ("absent.h5", "no such file"),
        ("ipc://sensor", "Record them"),
        ("--scheduler nonsense://x", "write it as tcp://HOST:PORT"),
        ("--workers 2 --scheduler inproc://none", "Leave out one"),
        (f"--seed {','.join(map(str, range(101)))} --vary chip_seed={','.join(map(str, range(100)))}", "10,100 points"),
    ],
    ids=lambda text: text[:24],
)
def test_bad_input_is_named_and_leaves_nothing(line, message, ran):
    with pytest.raises(PhotonpipeError, match=message):
        command(f"{line} --out s.h5")
    assert list(Path().iterdir()) == []


def test_an_existing_file_is_refused_before_any_work(ran):
    Path("s.h5").write_text("precious")
    with pytest.raises(PhotonpipeError, match="--overwrite"):
        sweep(Grid(), "s.h5")
    assert (ran, Path("s.h5").read_text()) == ([], "precious")


def test_version_1_stays_readable_and_a_later_one_is_refused(tmp_path):
    stored = Path(__file__).with_name("sweep_v1.h5")
    table = load_sweep(stored).table
    assert (table["dark_rate_hz"].tolist(), table["mean_frames"].tolist()) == ([0, 30], [200, 200])
    (later := tmp_path / "later.h5").write_bytes(stored.read_bytes())
    with h5py.File(later, "r+") as file:
        file.attrs["version"] = 2
    with pytest.raises(InputError, match="Upgrade photonpipe"):
        load_sweep(later)


def test_real_workers_give_the_same_file_through_kills(tmp_path):
    """One worker and its killed parent, then two workers of which one is killed."""
    out, parts = tmp_path / "s.h5", tmp_path / "s.h5.parts"
    line = shlex.split("sweep --model mnist-fast --seed 0,1,2,3,4,5,6,7,8,9 --trials 300 --workers 1 --out")
    with subprocess.Popen([sys.executable, "-m", "photonpipe", *line, out]) as parent:
        try:
            wait_for(lambda: list(parts.glob("*.point")))
            (orphan,) = psutil.Process(parent.pid).children()
        finally:
            parent.kill()
    wait_for(lambda: not is_alive(orphan))
    saved, others, counts = len(list(parts.glob("*.point"))), set(psutil.Process().children()), []

    def kill_a_worker(done, total):
        counts.append(done)
        if done == saved + 1:
            first, _ = set(psutil.Process().children()) - others
            first.send_signal(signal.SIGKILL)

    grid = Grid(models="mnist-fast", vary={"seed": range(10)}, trials=300)
    result = sweep(grid, out, workers=2, progress=kill_a_worker)
    assert 0 < saved < 9
    assert counts == list(range(saved, 11))
    assert set(psutil.Process().children()) <= others
    assert_same_points(result, sweep_in_this_process(grid, tmp_path / "here.h5"))
