"""Trials, scenes, pacing, the FIFO and gates, as a reader of the source sees them."""

import gzip
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.emulated import emulate, read_trial

import photonpipe
from photonpipe.errors import InputError
from photonpipe.firmware_sim.options import read_setup
from photonpipe.firmware_sim.source import Emulator
from photonpipe.sources.block import NOTHING
from photonpipe.sources.events import to_dense
from photonpipe.sources.source import Gate, Stop
from photonpipe.testing import check_source

BRIGHT = {"ppp_per_frame": 30, "dark_share": 0}
PATTERN = np.array([[[255, 0, 0], [255, 255, 0]]], np.uint8)


class SteppedClock:
    def __init__(self):
        self.frames = 0

    def __call__(self):
        return 10_000 * self.frames


def stepped(**options):
    clock = SteppedClock()
    source = Emulator("emulator", read_setup("emulator", options | {"paced": True}), clock)
    assert source.read(0) is None
    return source, clock


@pytest.mark.parametrize(
    "options", [{}, {"paced": True}, {"bit_depth": 4, "trial_frames": 3}, {"trigger": "none", "trial_frames": 5000}]
)
def test_the_contract(options):
    assert check_source(lambda: photonpipe.open("emulator", **options)) > 0


def test_the_default_is_the_reference_workload():
    with photonpipe.open("emulator") as source:
        sensor = source.sensor
        photons = sum(read_trial(source, 200).sum() for _ in range(100))
        truths = [source.showing(trial).truth for trial in range(510)]
    assert (sensor.shape, sensor.frame_period_s, sensor.ppp_per_frame, sensor.trials) == (
        (28, 28, 1),
        1e-5,
        0.0025,
        500,
    )
    assert not sensor.live and not sensor.has_hot_pixels
    assert truths == [trial % 10 for trial in range(510)]
    assert 0.28 < photons / 20_000 < 0.33


def test_the_shipped_digits_are_early_training_images(shared):
    def read(name, header):
        with gzip.open(shared / "data" / "mnist" / name) as file:
            return np.frombuffer(file.read(500_000), np.uint8, offset=header)

    images, labels = read("train-images-idx3-ubyte.gz", 16), read("train-labels-idx1-ubyte.gz", 8)
    early = {images[784 * index : 784 * index + 784].tobytes(): labels[index] for index in range(603)}
    with photonpipe.open("emulator") as source:
        pictures = source.script.pictures
    assert [early[image.tobytes()] for image in pictures.levels] == pictures.labels.truths.tolist()


def test_a_later_first_trial_repeats_that_part_of_a_run():
    with photonpipe.open("emulator") as source:
        trials = [read_trial(source, frames) for frames in (3, 900, 50)]
    np.testing.assert_array_equal(emulate(50, first_trial=2), trials[2])


def test_a_scene_is_scaled_placed_and_cut_by_the_region():
    whole = np.zeros((12, 14))
    whole[3:7, 5:11] = np.kron(PATTERN[0] > 0, np.ones((2, 2)))
    options = {"scenes": PATTERN, "height": 12, "width": 14, "scale": 2, "place": "3,5"} | BRIGHT
    np.testing.assert_array_equal(emulate(1, **options)[0, ..., 0], whole)
    np.testing.assert_array_equal(emulate(1, region="4,6,2,8", **options)[0, ..., 0], whole[4:6, 6:])


def test_random_places_and_absences_are_as_reported():
    options = {"height": 8, "width": 9, "place": "random", "place_step": 3, "absent_share": 0.25, "labels": [4]}
    corners, absent = set(), 0
    with photonpipe.open("emulator", scenes=PATTERN, **options | BRIGHT) as source:
        for trial in range(200):
            scene, truth, row, column, _ = source.showing(trial)
            expected = np.zeros((8, 9))
            expected[row : row + 2, column : column + 3] = PATTERN[0] > 0 if scene == 0 else 0
            np.testing.assert_array_equal(read_trial(source, 1)[0, ..., 0], expected)
            assert truth == (4 if scene == 0 else NOTHING)
            corners.add((row, column))
            absent += scene is None
    assert corners == {(row, column) for row in (0, 3, 6) for column in (0, 3, 6)}
    assert 30 < absent < 70


@pytest.mark.parametrize("blank", [0, 7])
def test_untriggered_scenes_appear_change_and_vanish(blank):
    times = {"blank_frames": blank, "blank_jitter_frames": blank, "show_frames": 5, "trial_frames": 100}
    truths, frames = [], []
    with photonpipe.open("emulator", rates=30 * np.eye(3)[:, None], trigger="none", **times) as source:
        expected = [truth for n in range(20) for truth in [NOTHING] * source.showing(n).blank_frames + [n % 3] * 5]
        while not (block := source.read(1.0)).last:
            truths += [block.truth] * block.frames
            frames.append(to_dense(block, 3))
        with pytest.raises(EOFError):
            source.read(1.0)
    assert truths == expected[:100]
    np.testing.assert_array_equal(np.concatenate(frames), np.eye(4, 3)[truths])


def test_colour_scenes_from_a_folder(tmp_path):
    for name, colour in ("green", (0, 255, 0)), ("red", (255, 0, 0)):
        (tmp_path / name).mkdir()
        Image.new("RGB", (3, 2), colour).save(tmp_path / name / "one.png")
    with photonpipe.open("emulator", scenes=tmp_path, **BRIGHT) as source:
        assert (source.sensor.shape, source.sensor.class_names) == ((2, 3, 3), ("green", "red"))
        assert [read_trial(source, 1).sum((0, 1, 2)).tolist() for _ in "ab"] == [[0, 6, 0], [6, 0, 0]]


@given(st.lists(st.integers(0, 400), min_size=1, max_size=8), st.sampled_from([1, 50, 300]))
def test_paced_frames_are_the_unpaced_ones_or_are_counted_lost(steps, fifo_frames):
    options = {"scenes": PATTERN, "ppp_per_frame": 0.5, "afterpulsing": 0.5, "blank_frames": 100, "show_frames": 350}
    unpaced = emulate(sum(steps) + 1, **options).reshape(-1, 6)
    source, clock = stepped(fifo_frames=fifo_frames, **options)
    end = 0
    for step in steps:
        clock.frames += step
        lost = 0
        while block := source.read(0):
            assert (block.first_frame, block.due_ns) == (end + block.lost, 10_000 * (block.first_frame + 1))
            np.testing.assert_array_equal(to_dense(block, 6), unpaced[block.first_frame : block.end_frame])
            end, lost = block.end_frame, lost + block.lost
        assert (end, lost) == (clock.frames, max(step - fifo_frames, 0))


def test_frames_exposed_before_a_stop_arrives_are_skipped():
    source, clock = stepped()
    clock.frames = 10
    assert source.read(0).frames == 10
    clock.frames = 17
    source.control(Stop(0, 12))
    clock.frames = 30
    held, last = source.read(0), source.read(0)
    assert (held.frames, held.last, last.last, last.skipped, last.first_frame) == (2, False, True, 5, 17)
    assert source.read(0) is None
    clock.frames = 31
    block = source.read(0)
    assert (block.trial, block.first_frame, block.frames, block.truth) == (1, 17, 1, 1)


def test_a_stop_in_the_future_ends_the_exposure_there():
    source, clock = stepped(fifo_frames=15)
    source.control(Stop(0, 20))
    clock.frames = 1000
    block, last = source.read(0), source.read(0)
    assert (block.lost, block.frames, last.last, last.lost, last.skipped) == (5, 15, True, 0, 0)


def test_pacing_waits_for_each_frame_but_not_past_the_time_out():
    with photonpipe.open("emulator", paced=True, frame_period_s=0.02) as source:
        start_ns = time.perf_counter_ns()
        block = source.read(10.0)
        assert source.sensor.live and start_ns + 20_000_000 <= block.due_ns <= time.perf_counter_ns()
    with photonpipe.open("emulator", paced=True, frame_period_s=4) as source:
        assert source.read(0.01) is None


def test_a_gate_acts_after_its_delay_and_changes_no_other_photon():
    options = {"scenes": "flat", "height": 2, "width": 3, "ppp_per_frame": 1.0}
    lit, expected = PATTERN.ravel() > 0, emulate(40, **options).reshape(40, 6)
    expected[13:] *= lit
    with photonpipe.open("emulator", block_frames=10, gate_delay_frames=3, trial_frames=40, **options) as source:
        blocks = [source.read(1.0)]
        source.control(Gate(0, lit))
        while not blocks[-1].last:
            blocks.append(source.read(1.0))
        source.control(Gate(0, lit))
        assert read_trial(source, 40).any(0).all()
        with pytest.raises(InputError, match="gate of 2 pixels"):
            source.control(Gate(2, lit[:2]))
    assert [(block.first_frame, block.gate.tolist()) for block in blocks if block.gate is not None] == [(13, [*lit])]
    np.testing.assert_array_equal(np.concatenate([to_dense(block, 6) for block in blocks]), expected)


def test_a_gate_that_acted_in_lost_frames_is_still_reported():
    source, clock = stepped(scenes="flat", ppp_per_frame=1.0, fifo_frames=5)
    source.control(Gate(0, np.arange(784) < 10))
    clock.frames = 50
    block = source.read(0)
    assert (block.lost, block.gate.sum(), block.pixels.max()) == (45, 10, 9)
