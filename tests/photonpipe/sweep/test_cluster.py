import shutil
import socket
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.cluster import Cluster
from support.sweeps import assert_same_points, sweep_in_this_process

import photonpipe
from photonpipe.errors import PhotonpipeError, SourceError
from photonpipe.model.file import model_path
from photonpipe.sweep import cluster as dispatching
from photonpipe.sweep.grid import Grid
from photonpipe.sweep.run import sweep


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Shared, so the tests that kill its workers come last."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as started:
        started.workers = started.add_workers(2)
        yield started


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Relative paths mean nothing to the workers, which are in other folders."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(model_path("mnist-fast"), "mine.onnx")
    monkeypatch.setattr(dispatching, "_PIECE_BYTES", 300_000)


def copies_on(cluster):
    return list(cluster.folder.glob("worker-*/**/photonpipe-*"))


def test_workers_are_sent_every_file_and_give_the_local_result(cluster):
    random = np.random.default_rng(0)
    for label in "0", "1":
        Path("lab/scenes", label).mkdir(parents=True)
        Image.fromarray(random.integers(0, 256, (28, 28), np.uint8)).save(f"lab/scenes/{label}/a.png")
    np.save("lab/dark.npy", random.uniform(0, 20, (28, 28)))
    Path("lab/sensor.toml").write_text('scenes = "scenes"\ndark_map = "dark.npy"\n')
    with photonpipe.open("emulator") as source:
        list(photonpipe.run(source, "mine.onnx", trials=10, record="raw.h5"))
    sources = ["emulator:lab/sensor.toml", "raw.h5"]
    grid = Grid(sources=sources, models=["mine.onnx", "mnist"], errors=0.05, exposure_frames=50, trials=10)
    assert_same_points(sweep(grid, "there.h5", scheduler=cluster.address), sweep_in_this_process(grid, "here.h5"))
    assert copies_on(cluster) == []


def test_a_workers_failure_names_the_users_file(cluster):
    Path("broken.onnx").write_text("not a model")
    with pytest.raises(PhotonpipeError, match=r"At model=broken\.onnx: broken\.onnx: "):
        sweep(Grid(models=["mine.onnx", "broken.onnx"], trials=5), "s.h5", scheduler=cluster.address)


def test_a_sweep_resumes_and_survives_a_killed_worker(cluster):
    grid, counts = Grid(models="mine.onnx", vary={"seed": range(12)}, trials=200), []

    def disturb(done, total):
        counts.append(done)
        if len(counts) == 3:
            raise KeyboardInterrupt
        if done == 6:
            cluster.workers[0].kill()

    with pytest.raises(KeyboardInterrupt):
        sweep(grid, "there.h5", scheduler=cluster.address, progress=disturb)
    result = sweep(grid, "there.h5", scheduler=cluster.address, progress=disturb)
    assert counts == [0, 1, 2, *range(2, 13)]
    assert cluster.workers[0].wait(10) < 0
    assert_same_points(result, sweep_in_this_process(grid, "here.h5"))


def test_a_cluster_without_workers_is_named(cluster, monkeypatch):
    for worker in cluster.workers:
        worker.kill()
    monkeypatch.setattr(dispatching, "_NO_WORKER_TIMEOUT_S", 0.1)
    with pytest.raises(SourceError, match="has no worker"):
        sweep(Grid(), "s.h5", scheduler=cluster.address)


def test_a_scheduler_that_dies_costs_no_finished_point(tmp_path):
    def kill_scheduler(done, total):
        if done == 1:
            own.processes[0].kill()

    with Cluster(tmp_path) as own, pytest.raises(SourceError, match="repeat the command to resume"):
        own.add_workers(1)
        sweep(Grid(vary={"seed": range(3)}, trials=5), "s.h5", scheduler=own.address, progress=kill_scheduler)
    assert len(list(Path("s.h5.parts").iterdir())) == 1


def test_an_absent_scheduler_is_named(monkeypatch):
    monkeypatch.setattr(dispatching, "_CONNECT_TIMEOUT_S", 0.2)
    with socket.socket() as deaf, pytest.raises(SourceError, match="no Dask scheduler answers"):
        deaf.bind(("127.0.0.1", 0))
        sweep(Grid(), "s.h5", scheduler=f"tcp://127.0.0.1:{deaf.getsockname()[1]}")
