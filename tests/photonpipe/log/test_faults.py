"""Full disks, stalled disks, dead writers, and paths that must not be written."""

import os
import resource
import signal
import threading
import time
from contextlib import contextmanager

import numpy as np
import pytest
from support.storage import account_of, as_trials, random_blocks, random_trials, sensor_of, setup_of, story, write_log

import photonpipe
from photonpipe.errors import StorageError
from photonpipe.log import channel
from photonpipe.log.recorder import Recorder
from photonpipe.log.recording import Recording
from photonpipe.log.writer import LogWriter
from photonpipe.pipeline.records import Account

NO_FRAMES = Account(0, 0, 0, 0)


@pytest.fixture
def small_queue(monkeypatch):
    monkeypatch.setattr(channel, "QUEUE_BYTES", 200_000)
    monkeypatch.setattr(channel, "_SEND_BYTES", 10_000)


@contextmanager
def stalled(observer):
    """To the run, a frozen writer is a disk that takes nothing."""
    child = observer._channel._child
    child.send_signal(signal.SIGSTOP)
    try:
        yield child
    finally:
        child.send_signal(signal.SIGCONT)


def started(kind, path, **sensor):
    observer = kind(path)
    observer.start(setup_of(sensor_of(**sensor)))
    return observer


@contextmanager
def file_size_limit(size_bytes):
    """The kernel refuses to grow a file past it, for this process and for those that it starts meanwhile."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_file_that_cannot_grow_ends_the_run_and_keeps_its_rows(tmp_path):
    path, rows, setup = tmp_path / "run.h5", random_trials(20_000), setup_of()
    writer = LogWriter(path)
    with file_size_limit(2_500_000):
        writer.start(setup)
    with pytest.raises(StorageError, match=r"run.h5: cannot be written \(File too large\).*Earlier rows are whole"):
        for trial in as_trials(rows):
            writer.trial(trial)
            time.sleep(0.3) if trial.trial == 1000 else None
        writer.close(NO_FRAMES, hurry=False)
    with pytest.raises(StorageError):
        writer.close(NO_FRAMES, hurry=False)
    run = photonpipe.load_run(path)
    assert 0 < len(run) < len(rows) and np.array_equal(run.trials["confidence"], rows["confidence"][: len(run)])
    assert writer._channel._child.poll() is not None


def test_the_log_counts_as_lost_what_a_full_disk_kept_from_the_recording(tmp_path):
    paths = {"out": tmp_path / "run.h5", "record": tmp_path / "raw.h5"}
    with photonpipe.open("emulator") as source:
        decisions = photonpipe.run(source, "mnist-fast", trials=100_000, hold_frames=1000, **paths)
        with file_size_limit(3_000_000):
            next(decisions)
        with pytest.raises(StorageError, match=r"raw.h5: cannot be written"):
            list(decisions)
    run, kept = photonpipe.load_run(paths["out"]), Recording(paths["record"]).sensor.frames
    sent = run.account["decisions"].sent
    assert run.finished and kept < sent and run.account["recording"] == Account(sent, kept, 0, sent - kept)


@pytest.mark.parametrize("kind", [LogWriter, Recorder])
def test_no_room_at_all_is_found_before_the_exposure_and_spares_the_old_file(tmp_path, kind):
    path, setup = tmp_path / "run.h5", setup_of()
    path.write_text("old")
    with file_size_limit(1000), pytest.raises(StorageError, match="File too large"):
        kind(path, overwrite=True).start(setup)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


@pytest.mark.parametrize("kind", [LogWriter, Recorder])
def test_paths_that_must_not_be_written(tmp_path, kind):
    (tmp_path / "old.h5").write_text("old")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(StorageError, match=r"exists already.*--overwrite"):
        kind(tmp_path / "old.h5")
    for name, cause in ("absent/run.h5", "folder does not exist"), (".", "a folder"), ("pipe", "device"):
        with pytest.raises(StorageError, match=cause):
            kind(tmp_path / name, overwrite=True)
    late = kind(tmp_path / "late.h5")
    (tmp_path / "late.h5").write_text("old")
    with pytest.raises(StorageError, match="exists already"):
        late.start(setup_of())
    assert (tmp_path / "old.h5").read_text() == (tmp_path / "late.h5").read_text() == "old"


def test_a_stalled_disk_drops_a_live_sensors_frames_as_a_counted_gap(tmp_path, small_queue, caplog):
    recorder = started(Recorder, tmp_path / "raw.h5", live=True)
    blocks = list(random_blocks(sensor_of(), 6000, mishaps=0.02))
    with stalled(recorder):
        for block in blocks[:5000]:
            recorder.block(block)
    while recorder._channel._backlog_bytes:
        time.sleep(0.01)
    for block in blocks[5000:]:
        recorder.block(block)
    recorder.close(NO_FRAMES, hurry=False)

    recording = Recording(recorder.path)
    read = list(recording.blocks())
    sent, kept = ({entry[2]: entry for entry in story(told) if entry[0] == "frame"} for told in (blocks, read))
    assert all(entry == sent[frame] for frame, entry in kept.items()) and max(kept) == max(sent)
    assert len(sent) - len(kept) == recorder.dropped > 0
    assert f"{recorder.dropped:,} frames are gaps" in caplog.text
    assert [entry for entry in story(read) if entry[0] == "end"] == [e for e in story(blocks) if e[0] == "end"]
    lost, skipped = sum(block.lost for block in read), sum(block.skipped for block in read)
    assert recorder.account == Account(blocks[-1].end_frame, len(kept), skipped, lost)
    assert lost == recorder.dropped + sum(block.lost for block in blocks)


def test_a_source_that_can_wait_loses_nothing_to_a_stalled_disk(tmp_path, small_queue):
    recorder = started(Recorder, tmp_path / "raw.h5")
    blocks = list(random_blocks(sensor_of(), 4000))
    with stalled(recorder) as child:
        threading.Timer(0.5, child.send_signal, [signal.SIGCONT]).start()
        for block in blocks:
            recorder.block(block)
            assert recorder._channel._backlog_bytes <= channel.QUEUE_BYTES + 20_000
    recorder.close(NO_FRAMES, hurry=False)
    assert story(Recording(recorder.path).blocks()) == story(blocks)


def test_a_stalled_disk_never_drops_a_decision(tmp_path, small_queue):
    writer, rows = started(LogWriter, tmp_path / "run.h5", live=True), random_trials(5000)
    with stalled(writer), pytest.raises(StorageError, match="queue is full"):
        for trial in as_trials(rows):
            writer.trial(trial)
    writer.close(NO_FRAMES, hurry=False)
    assert photonpipe.load_run(writer.path).trials["trial"].tolist() == list(range(trial.trial + 1))


def test_waits_for_a_stalled_disk_end(tmp_path, small_queue, monkeypatch):
    writer = started(LogWriter, tmp_path / "run.h5")
    monkeypatch.setattr(channel, "STALL_TIMEOUT_S", 0.3)
    with stalled(writer) as child:
        with pytest.raises(StorageError, match="took nothing"):
            for trial in as_trials(random_trials(5000)):
                writer.trial(trial)
        with pytest.raises(StorageError, match="did not take the last rows"):
            writer.close(NO_FRAMES, hurry=True)
        assert child.wait(30) == -signal.SIGKILL
    assert not photonpipe.load_run(writer.path).finished


def test_a_killed_writer_ends_the_run_with_a_message(tmp_path):
    writer, (trial,) = started(LogWriter, tmp_path / "run.h5"), as_trials(random_trials(1))
    writer._channel._child.kill()
    with pytest.raises(StorageError, match="has died"):
        for _ in range(3000):
            writer.trial(trial)
            time.sleep(0.01)


def test_a_signal_to_the_writer_costs_no_row(tmp_path):
    writer, rows = started(LogWriter, tmp_path / "run.h5"), random_trials(10)
    writer._channel._child.terminate()
    for trial in as_trials(rows):
        writer.trial(trial)
    writer.close(account_of(rows), hurry=False)
    assert len(photonpipe.load_run(writer.path)) == 10


def test_a_run_in_progress_reads_as_a_prefix_of_itself(tmp_path, monkeypatch):
    monkeypatch.setattr("photonpipe.log.store.CHUNK_BYTES", 1024)
    monkeypatch.setattr(channel, "_SEND_INTERVAL_S", 0.02)
    writer, rows, lengths = started(LogWriter, tmp_path / "run.h5"), random_trials(3000), set()
    for trial in as_trials(rows):
        writer.trial(trial)
        if trial.trial % 20 == 0:
            run = photonpipe.load_run(writer.path)
            assert np.array_equal(run.trials["frames"], rows["frames"][: len(run)]) and not run.finished
            lengths.add(len(run))
    writer.close(NO_FRAMES, hurry=False)
    assert len(lengths) > 1


def test_a_path_with_spaces_and_accents_behind_a_link(tmp_path):
    (tmp_path / "link.h5").symlink_to(target := tmp_path / "-série n°1.h5")
    write_log(tmp_path / "link.h5", random_trials(3))
    assert len(photonpipe.load_run(target)) == 3
