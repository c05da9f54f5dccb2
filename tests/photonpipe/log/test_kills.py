"""A writer that dies, at every point at which it can."""

import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
from support.journal.sitecustomize import open_journalled
from support.storage import (
    JOURNAL_FOLDER,
    account_of,
    as_trials,
    random_blocks,
    random_trials,
    sensor_of,
    setup_of,
    states_after_each_write,
    story,
)

import photonpipe
from photonpipe.log import channel, store
from photonpipe.log.recorder import Recorder
from photonpipe.log.recording import Recording
from photonpipe.log.writer import LogWriter


@pytest.fixture
def journalled(monkeypatch):
    """Writers note their writes, commit often, and outgrow the first node of their index within a few rows."""
    monkeypatch.setenv("PYTHONPATH", JOURNAL_FOLDER)
    monkeypatch.setattr(store, "CHUNK_BYTES", 256)
    monkeypatch.setattr(channel, "_SEND_INTERVAL_S", 0.001)


def read_everything(path):
    with h5py.File(path) as file:
        return {name: item[:] for name, item in file.items() if isinstance(item, h5py.Dataset)}


def test_a_log_is_whole_at_every_write_point(tmp_path, journalled):
    path, rows = tmp_path / "run.h5", random_trials(130)
    writer = LogWriter(path)
    writer.start(setup_of())
    before = path.read_bytes()
    for number, trial in enumerate(as_trials(rows)):
        writer.trial(trial)
        time.sleep(0.02 * (number % 8 == 0))
    writer.close(account_of(rows), hurry=False)

    lengths = []
    for state in states_after_each_write(path, before):
        tables, run = read_everything(state), photonpipe.load_run(state)
        assert tables["trials"].tobytes() == rows[: len(run)].tobytes()
        assert all(np.array_equal(column, rows[name][: len(run)]) for name, column in run.trials.items())
        assert not run.finished or (len(run) == len(rows) and len(tables["curve"]) > 0)
        lengths.append(len(run))
    assert run.finished and lengths == sorted(lengths) and len(set(lengths)) > 2
    assert b"TREE\x01\x01" in path.read_bytes(), "the index never split"


def test_a_recording_is_whole_at_every_write_point(tmp_path, journalled):
    path, sensor = tmp_path / "raw.h5", sensor_of()
    blocks = list(random_blocks(sensor, 200, mishaps=0.3))
    recorder = Recorder(path)
    recorder.begin(sensor)
    before = path.read_bytes()
    for number, block in enumerate(blocks):
        recorder.block(block)
        time.sleep(0.05 * (number % 30 == 0))
    recorder.finish()

    whole, lengths = story(blocks), []
    for state in states_after_each_write(path, before):
        read_everything(state)
        recording = Recording(state)
        told = story(recording.blocks())
        recording.close()
        assert told[:-1] == whole[: len(told[:-1])]
        assert not told or told[-1][0] == "end"
        lengths.append(len(told))
    assert told == whole and lengths == sorted(lengths) and len(set(lengths)) > 2


def grow(tmp_path, monkeypatch, prefilled, added):
    """The lengths of a table of one row a chunk at each write point, and whether its rows were right at all of them."""
    path, values = tmp_path / "table.h5", 1 + np.arange(prefilled + added)
    monkeypatch.setattr(store, "CHUNK_BYTES", 8)
    store.create(path, lambda file: store.add_table(file, "values", values.dtype, {}), overwrite=False)
    monkeypatch.setattr(Path, "open", open_journalled)
    table = store.Store(path)
    table.append("values", values[:prefilled])
    before = path.read_bytes()
    Path(f"{path}.journal").unlink()
    for start in range(prefilled, len(values), 4):
        table.append("values", values[start : start + 4])
    table.close()
    lengths, right = set(), True
    for state in states_after_each_write(path, before):
        try:
            with h5py.File(state) as file:
                lengths.add(length := len(file["values"]))
                # A split moves only a node's last entries, and 600 rows span those of two levels.
                start = max(0, length - 600)
                right &= np.array_equal(file["values"][start:], values[start:length])
        except (OSError, KeyError):
            right = False
    return lengths, right, [image.count(b"TREE\x01\x02") for image in (before, path.read_bytes())]


def test_an_endless_table_is_whole_as_its_index_grows_a_third_level(tmp_path, monkeypatch):
    lengths, right, third_levels = grow(tmp_path, monkeypatch, 3640, 32)
    assert right and lengths == set(range(3640, 3673, 4)) and third_levels == [0, 1]


def test_the_write_points_would_expose_the_librarys_own_order(tmp_path, monkeypatch):
    monkeypatch.setattr(store._OrderedFile, "_turn", lambda self, write: 0)
    assert not grow(tmp_path, monkeypatch, 60, 70)[1]


RUN_AND_WAIT = """
import sys, time
from photonpipe.log.writer import LogWriter
sys.path.append(sys.argv[2])
from support.storage import as_trials, random_trials, setup_of
writer = LogWriter(sys.argv[1])
writer.start(setup_of())
for trial in as_trials(random_trials(100)):
    writer.trial(trial)
print("written", flush=True)
time.sleep(100)
"""


def test_rows_reach_the_file_in_a_silence_and_the_writer_ends_with_a_killed_parent(tmp_path):
    path, tests = tmp_path / "run.h5", Path(JOURNAL_FOLDER).parents[1]
    command = [sys.executable, "-c", RUN_AND_WAIT, path, tests]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as parent:
        try:
            assert parent.stdout.readline() == b"written\n"
            deadline = time.monotonic() + 30
            while len(photonpipe.load_run(path)) < 100 and time.monotonic() < deadline:
                time.sleep(0.05)
        finally:
            parent.kill()
        # The writer shares this pipe, so it closes only once both have ended.
        assert parent.communicate(timeout=30)[1] == b""
    run = photonpipe.load_run(path)
    assert len(run) == 100 and not run.finished and "unfinished" in repr(run)
    assert run.account == {"decisions": account_of(random_trials(100))}
