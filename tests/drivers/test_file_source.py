"""A file as a source, and the commands that read one."""

import json
import time
from importlib import resources

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support.lab_files import (
    blocks_of,
    cut,
    frames_of,
    info,
    photon_hdf5,
    ptu,
    ptu_scan,
    random_bits,
    spad512_dense,
    spad512_sparse,
    tpx3_chunks,
    tpx3_hits,
    written,
)

import photonpipe
from photonpipe.drivers import raw_frames
from photonpipe.drivers.export import convert_file
from photonpipe.errors import InputError, StorageError
from photonpipe.sources.events import to_dense
from photonpipe.sources.source import Stop
from photonpipe.testing import check_source

FRAMES = random_bits(40, 512, 512, p=0.0005)
TICKS = np.arange(0, 400_000, 37)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    np.save(folder / "stack.npy", FRAMES)
    written(folder / "RAW00000.bin", spad512_dense(FRAMES))
    written(folder / "sparse.bin", spad512_sparse(FRAMES))
    written(folder / "point.ptu", ptu(TICKS, TICKS % 2))
    written(folder / "scan.ptu", ptu_scan(np.ones((9, 8, 8), int), pixel_ticks=500))
    written(folder / "hits.tpx3", tpx3_chunks(tpx3_hits(TICKS * 6, TICKS % 256, 0)))
    photon_hdf5(folder / "tags.h5", [(TICKS, TICKS % 2)])
    return folder


def convert(path, out, overwrite=False, **options):
    convert_file(path, out, lambda *_: None, options=options, overwrite=overwrite)
    return out


@pytest.mark.parametrize("options", [{}, {"trial_frames": 12}, {"trial_frames": 12, "paced": True}], ids=str)
@pytest.mark.parametrize(
    "name", ["stack.npy", "RAW00000.bin", "sparse.bin", "point.ptu", "scan.ptu", "hits.tpx3", "tags.h5"]
)
def test_the_contract_of_a_source(files, name, options):
    check_source(lambda: photonpipe.open(files / name, frame_period_s=1e-4, **options))


@given(st.integers(1, 45), st.integers(1, 5), st.lists(st.integers(-1, 9), min_size=40, max_size=40), st.booleans())
def test_stops_never_shift_a_frame(files, trial_frames, piece_frames, holds, is_sparse):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(raw_frames, "PIECE_BYTES", piece_frames * 32768)
        source = photonpipe.open(files / ("sparse.bin" if is_sparse else "RAW00000.bin"), trial_frames=trial_frames)
    end = 0
    with source, pytest.raises(EOFError):
        while block := source.read(1.0):
            assert block.first_frame == end + block.skipped
            end = block.end_frame
            assert block.trial == (end - 1) // trial_frames and block.last == (end % trial_frames == 0 or end == 40)
            frames = np.repeat(np.arange(block.first_frame, end), np.diff(block.offsets))
            assert FRAMES.reshape(40, -1)[frames, block.pixels].all()
            assert len(frames) == np.count_nonzero(FRAMES[block.first_frame : end])
            if (hold := holds[end - 1]) < 5:
                source.control(Stop(block.trial, end + hold))
    assert end == 40


def test_a_file_over_4_gb_is_read_at_64_bit_offsets(tmp_path):
    with (path := tmp_path / "RAW00000.bin").open("wb") as file:
        file.seek(140_000 * 32768)  # A hole, which takes no room.
        file.write(spad512_dense(FRAMES[:1]))
    with photonpipe.open(path, format="spad512", trial_frames=140_000) as source:
        source.control(Stop(0, 0))
        assert source.read(1.0).skipped == 140_000
        assert_array_equal(to_dense(source.read(1.0), 512 * 512), FRAMES[:1].reshape(1, -1))


def test_a_file_that_shrinks_meanwhile(tmp_path):
    path = written(tmp_path / "RAW00000.bin", spad512_dense(FRAMES[:2]))
    with photonpipe.open(path) as source, pytest.raises(InputError, match="shrank"):
        cut(path, 40_000)
        source.read(1.0)


def test_a_paced_file_takes_at_least_its_own_duration(files):
    start_s = time.perf_counter()
    assert_array_equal(frames_of(files / "RAW00000.bin", paced=True, frame_period_s=0.005), FRAMES)
    assert time.perf_counter() - start_s >= 0.2
    with pytest.raises(InputError, match="--frame-period"):
        photonpipe.open(files / "RAW00000.bin", paced=True)


@pytest.mark.parametrize("name", ["stack.npy", "point.ptu"])
def test_there_is_one_label_a_trial(files, tmp_path, name):
    options = {"labels": written(tmp_path / "labels.txt", b"cat\ndog\n?\nnothing\n"), "frame_period_s": 1e-4}
    sensor, blocks = blocks_of(files / name, trial_frames=10, **options)
    assert (sensor.class_names, sensor.trials) == (("cat", "dog"), 4)
    assert [block.truth for block in blocks if block.last] == [0, 1, -2, -1]
    for trial_frames, cause in (8, "4 labels, but 40 frames make 5"), (20, "make 2 trials"), (None, "--trial-frames"):
        with pytest.raises(InputError, match=cause):
            photonpipe.open(files / name, trial_frames=trial_frames, **options)


def test_replay_of_a_users_frames_decides_as_push_does(cli, tmp_path):
    with np.load(resources.files("photonpipe.firmware_sim") / "shipped" / "digits.npz") as digits:
        images, truths = digits["images"][::50], digits["labels"][::50]
    frames = random_bits(10, 600, 28, 28, p=0.0025 * (0.03 + 0.97 * images.reshape(10, 1, 28, 28) / 255))
    np.save(tmp_path / "mes données.npy", frames.reshape(-1, 28, 28)[:-597].astype(np.uint8))
    (tmp_path / "labels.csv").write_text("label\r\n" + "".join(f"{truth}\r\n" for truth in truths), "utf-8-sig")
    arguments = "--model", "mnist-fast", "--trial-frames", 600, "--labels", "labels.csv", "--out", "run.h5"
    cli("replay", "mes données.npy", *arguments, cwd=tmp_path)
    trials, classifier = photonpipe.load_run(tmp_path / "run.h5").trials, photonpipe.Classifier("mnist-fast")
    assert_array_equal(trials["truth"], truths)
    assert (trials["truncated"][9], trials["frames"][9]) == (True, 3)
    for trial in range(9):
        classifier.reset()
        if (decision := classifier.push(frames[trial])) is None:
            assert trials["truncated"][trial]
        else:
            assert (trials["label"][trial], trials["frames"][trial]) == (decision.label, decision.frames)
    assert (trials["label"] == truths)[~trials["truncated"]].sum() >= 6


def test_the_commands_say_what_a_cut_file_lacks(cli, tmp_path):
    path = cut(written(tmp_path / "RAW00000.bin", spad512_dense(FRAMES[:3])), 5)
    facts = json.loads(cli("info", path, "--json", "--frame-period", 0.5).stdout)
    assert [facts[key] for key in ("height", "width", "frames", "duration_s")] == [512, 512, 2, 1.0]
    assert facts["photons"] == FRAMES[:2].sum() and "cut short" in facts["warnings"][0]
    assert "cut short after 2 whole frames" in cli("convert", path, tmp_path / "out.npy").stderr
    assert_array_equal(np.load(tmp_path / "out.npy"), FRAMES[:2])


def test_an_ambiguous_file_ends_the_command_with_one_line(cli, tmp_path):
    done = cli("info", written(tmp_path / "capture.bin", bytes(65536)), check=False)
    assert done.returncode == 1 and len(done.stderr.splitlines()) == 1 and "--format" in done.stderr


@pytest.mark.parametrize("name", ["sparse.bin", "scan.ptu", "hits.tpx3", "tags.h5"])
@pytest.mark.parametrize("suffix", [".npy", ".h5"])
def test_converting_keeps_every_photon(files, tmp_path, name, suffix):
    out = convert(files / name, tmp_path / f"out{suffix}", frame_period_s=1e-3)
    converted = np.load(out) if suffix == ".npy" else frames_of(out)
    assert_array_equal(converted, frames_of(files / name, frame_period_s=1e-3))


def test_a_recording_keeps_trials_and_labels(files, tmp_path):
    labels = written(tmp_path / "labels.txt", b"b\na\n")
    out = convert(files / "RAW00000.bin", tmp_path / "raw.h5", trial_frames=20, labels=labels)
    sensor, blocks = blocks_of(out)
    assert [sensor.class_names[block.truth] for block in blocks if block.last] == ["b", "a"]
    assert (info(out)["trials"], info(out)["photons"]) == (2, FRAMES.sum())


def test_converting_loses_nothing_that_was_there(files, tmp_path):
    out = written(tmp_path / "out.npy", b"precious")
    with pytest.raises(StorageError, match="overwrite"):
        convert(files / "stack.npy", out)
    np.save(bad := tmp_path / "bad.npy", np.full((2, 2, 2), 0.5))
    with pytest.raises(InputError, match="not a count"):
        convert(bad, out, overwrite=True)
    with pytest.raises(InputError, match="the file to be converted"):
        convert(bad, bad, overwrite=True)
    with pytest.raises(StorageError, match="as plain counts"):
        convert(files / "hits.tpx3", out, overwrite=True, frame_period_s=1e-13)
    assert out.read_bytes() == b"precious" and sorted(tmp_path.iterdir()) == [bad, out]
