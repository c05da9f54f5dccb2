import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from msgspec.structs import replace
from support.fuzz_recording import fuzz
from support.storage import random_blocks, random_trials, sensor_of, setup_of, story, write_log

import photonpipe
from photonpipe.errors import InputError
from photonpipe.log import blocks as layout
from photonpipe.log.recorder import Recorder, write_recording
from photonpipe.log.recording import Recording
from photonpipe.pixelmap.calibration import Calibration
from photonpipe.pixelmap.mapping import Mapping, build_pixel_map
from photonpipe.sources.source import Stop
from photonpipe.testing import check_source


def read_all(source):
    with pytest.raises(EOFError):
        while True:
            yield source.read(1)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    path, blocks = tmp_path_factory.mktemp("recording") / "raw.h5", list(random_blocks(sensor_of(), 400))
    write_recording(path, sensor_of(live=True), blocks)
    return path, blocks


@pytest.mark.parametrize(
    ("sensor", "count"),
    [(sensor_of(5, 7), 3000), (sensor_of(3, 3, channels=3, binary=False), 3000), (sensor_of(256, 257), 8)],
)
def test_a_recording_says_all_that_the_stream_said(tmp_path, sensor, count):
    blocks = list(random_blocks(sensor, count, most_frames=3))
    write_recording(tmp_path / "raw.h5", sensor, blocks)
    with photonpipe.open(tmp_path / "raw.h5") as source:
        assert story(read_all(source)) == story(blocks)
        assert (source.sensor.shape, source.sensor.trials) == (sensor.shape, blocks[-1].trial + 1)


@pytest.mark.parametrize(("light", "used", "unused"), [(0.01, "pixels", "bits"), (0.3, "bits", "pixels")])
def test_frames_take_the_smaller_form_and_small_blocks_merge(tmp_path, light, used, unused):
    sensor = sensor_of(28, 28)
    write_recording(tmp_path / "raw.h5", sensor, random_blocks(sensor, 300, light=[light], mishaps=0, most_frames=200))
    with h5py.File(tmp_path / "raw.h5") as file:
        assert len(file[used]) > 0 and len(file[unused]) == 0 and len(file["blocks"]) < 100


def test_merged_blocks_stay_small(monkeypatch):
    monkeypatch.setattr(layout, "_MERGED_FRAMES", 16)
    rows = np.zeros(200, layout.BLOCK)
    rows["frames"] = np.random.default_rng(0).choice([1, 3, 40], 200)
    merged = layout._merged(rows)["frames"]
    assert merged.sum() == rows["frames"].sum() and len(merged) < 200 and set(merged[merged > 16]) == {40}


def test_a_stop_ends_the_trial_and_accounts_for_the_rest(recorded):
    path, blocks = recorded
    with photonpipe.open(path) as source:
        assert not source.sensor.live
        read, stops = [], {}
        for block in read_all(source):
            assert block.first_frame == (read[-1].end_frame if read else 0) + block.lost + block.skipped
            assert not block.frames or block.end_frame <= stops.get(block.trial, block.end_frame)
            read.append(block)
            source.control(Stop(block.trial, stops.setdefault(block.trial, block.end_frame + 3)))
    kept, sent = story(read), story(blocks)
    assert [entry for entry in kept if entry[0] == "end"] == [entry for entry in sent if entry[0] == "end"]
    wanted = [entry for entry in sent if entry[0] == "frame" and entry[2] < stops[entry[1]]]
    assert [entry for entry in kept if entry[0] == "frame"] == wanted and len(kept) < len(sent)


def test_the_pixel_map_comes_back_bit_for_bit(tmp_path):
    random = np.random.default_rng(0)
    calibration = Calibration(bad=random.random((12, 12, 1)) < 0.1, gain=random.uniform(0.5, 2, (12, 12, 1)))
    mapping = Mapping(roi=(1, 2, 8, 8), bin=2, rotate=90, flip=True, calibration=calibration)
    setup, recorder = setup_of(sensor_of(12, 12), mapping=mapping, shape=(4, 4)), Recorder(tmp_path / "raw.h5")
    recorder.start(setup)
    recorder.finish()
    with photonpipe.open(recorder.path) as source:
        again = build_pixel_map((12, 12, 1), (4, 4, 1), source.mapping)
        assert list(read_all(source)) == []
    assert np.array_equal(again.targets, setup.pixel_map.targets)
    assert np.array_equal(again.weights, setup.pixel_map.weights)


@pytest.mark.parametrize(
    ("table", "column", "value", "cause"),
    [
        ("pixels", None, 64, "do not fit"),
        ("sizes", None, 60_000, "do not fit"),
        ("blocks", "frames", -1, "frames is not between"),
        ("blocks", "events", 1 << 20, "promise more"),
        ("blocks", "exposure_s", np.nan, "exposure_s is not between"),
        ("blocks", "first_frame", 99, "do not follow"),
    ],
)
def test_damage_is_named(recorded, tmp_path, table, column, value, cause):
    path = shutil.copy(recorded[0], tmp_path)
    with h5py.File(path, "r+") as file:
        rows = file[table][:]
        (rows[column] if column else rows)[:20] = value
        file[table][:] = rows
    with pytest.raises(InputError, match=cause):
        list(Recording(path).blocks())


def test_a_log_is_not_taken_for_frames(tmp_path):
    with pytest.raises(InputError, match=r"It is a log.*--record"):
        photonpipe.open(write_log(tmp_path / "run.h5", random_trials(3)))


def test_generated_damage_never_crashes():
    fuzz(150, seed=0)


def test_a_recording_of_version_1_still_reads():
    with photonpipe.open(Path(__file__).with_name("recording_v1.h5")) as source:
        blocks = list(read_all(source))
    assert (sum(block.frames for block in blocks), sum(int(block.pixels.sum()) for block in blocks)) == (93, 42007)


def test_a_run_that_began_on_a_used_source_counts_from_zero(tmp_path):
    blocks = list(random_blocks(sensor_of(), 50, seed=3, mishaps=0.5))
    later = [replace(block, trial=block.trial + 7, first_frame=block.first_frame + 1000) for block in blocks]
    write_recording(tmp_path / "raw.h5", sensor_of(), later)
    assert story(Recording(tmp_path / "raw.h5").blocks()) == story(blocks)


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    options = {"trials": 40, "hold_frames": 300, "out": folder / "run.h5", "record": folder / "raw.h5"}
    with photonpipe.open("emulator", paced=True) as source:
        return folder, list(photonpipe.run(source, "mnist-fast", **options))


@pytest.mark.parametrize("paced", [False, True])
def test_a_replay_repeats_a_live_run(live, tmp_path, paced):
    folder, decisions = live
    with photonpipe.open(folder / "raw.h5", paced=paced) as source:
        assert list(photonpipe.run(source, "mnist-fast", out=tmp_path / "again.h5")) == decisions
    first, again = (photonpipe.load_run(path).trials for path in (folder / "run.h5", tmp_path / "again.h5"))
    for name in "first_frame", "truth", "exposure_s", "exposure_ppp", "overshoot", "lost_frames", "gap":
        assert np.array_equal(first[name], again[name]), name


def test_a_longer_test_is_truncated_where_the_held_frames_run_out(live, tmp_path):
    with h5py.File(live[0] / "raw.h5") as file:
        recorded = np.bincount(file["blocks"]["trial"], file["blocks"]["frames"])
    needed = int(np.median(recorded))
    with photonpipe.open(live[0] / "raw.h5") as source:
        classifier = photonpipe.Classifier("mnist-fast", exposure_frames=needed)
        list(photonpipe.run(source, classifier, out=tmp_path / "long.h5"))
    run, short = photonpipe.load_run(tmp_path / "long.h5"), recorded < needed
    assert np.array_equal(run.trials["truncated"], short) and run.summary.labelled == 40 - short.sum() < 40


def test_it_keeps_the_contract_of_a_source(live):
    check_source(lambda: photonpipe.open(live[0] / "raw.h5"))
