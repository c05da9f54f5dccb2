import numpy as np
import pytest

import photonpipe
from photonpipe.errors import CalibrationError
from photonpipe.pixelmap.calibration import Calibration
from photonpipe.pixelmap.guard import Guard, roughness
from photonpipe.pixelmap.mapping import Mapping, build_pixel_map
from photonpipe.sources.block import Block, Sensor, no_frames
from photonpipe.sources.events import dense_events

HOT = np.random.default_rng(0).random((28, 28)) < 0.05
DIGIT = np.full((28, 28), 0.03)
DIGIT[5:23, 13:16] = 1


def frames_of(rates, frames, seed=0):
    return np.random.default_rng(seed).poisson(rates, (frames, *rates.shape)).astype(np.uint16)


def inspect(frames, guard=None, mapping=None, block_frames=50):
    shape = np.atleast_3d(frames[0]).shape
    sensor = Sensor(name="test", height=shape[0], width=shape[1], channels=shape[2], binary=False)
    guard = guard or Guard(sensor, build_pixel_map(shape, shape, mapping or Mapping()), 0.3)
    for start in range(0, len(frames), block_frames):
        guard.inspect(Block(0, start, *dense_events(frames[start : start + block_frames].reshape(-1, sensor.pixels))))
    return guard


def test_roughness_is_one_for_lone_points_and_nil_for_flat_light_and_straight_edges():
    point, edge = np.zeros((2, 1, 9, 9, 1))
    point[0, 4, 4], edge[0, :, 4:] = 7, 7
    assert roughness(point) == pytest.approx(1)
    assert roughness(edge) == roughness(np.ones_like(edge)) == roughness(0 * edge) <= 0.01


@pytest.mark.parametrize("block_frames", [1, 1000])
@pytest.mark.parametrize(
    "hot_rates", [0.0075 * HOT, 1.0 * HOT, np.pad([[0.1]], [(0, 27), (0, 27)])], ids=["warm", "stuck", "one corner"]
)
def test_hot_pixels_trip_it_and_a_mask_clears_them(hot_rates, block_frames):
    frames = frames_of(0.0025 * DIGIT + hot_rates, 2000)
    with pytest.raises(CalibrationError, match="photonpipe calibrate"):
        inspect(frames, block_frames=block_frames)
    inspect(frames, mapping=Mapping(calibration=Calibration(hot_rates > 0)), block_frames=block_frames)


def test_a_calibration_that_misses_hot_pixels_is_called_stale():
    with pytest.raises(CalibrationError, match="again"):
        inspect(frames_of(0.0025 * DIGIT + 0.02 * HOT, 1000), mapping=Mapping(calibration=Calibration(HOT.T)))


def test_pixels_that_turn_hot_late_in_a_run_are_caught():
    guard = inspect(frames_of(DIGIT, 200))
    with pytest.raises(CalibrationError):
        inspect(frames_of(DIGIT + 10 * HOT, 600), guard, block_frames=5)


def test_stuck_pixels_are_caught_even_if_every_trial_is_one_frame_but_a_repeated_frame_is_not():
    def one_frame_trials(frames):
        sensor = Sensor(name="test", height=28, width=28)
        guard = Guard(sensor, build_pixel_map(sensor.shape, sensor.shape, Mapping()), 0.3)
        for frame in frames:
            guard.inspect(Block(0, 0, *dense_events(frame.reshape(1, -1))))
            guard.forget()

    one_frame_trials((frames_of(0.5 * DIGIT, 3) > 0).repeat(20, axis=0))
    with pytest.raises(CalibrationError):
        one_frame_trials((frames_of(0.0025 * DIGIT, 20) > 0) | HOT)


@pytest.mark.parametrize(("white", "warnings"), [(2, 0), (0.3, 1), (0.025, 1), (0, 0)])
def test_a_scene_that_drowns_in_dark_counts_is_reported_once(white, warnings, caplog):
    calibration = Calibration(HOT, dark_per_frame=np.where(HOT, 1, 0.01))
    inspect(frames_of(white * DIGIT + np.where(HOT, 1, 0.01), 1000), mapping=Mapping(calibration=calibration))
    assert caplog.text.count("are dark counts") == warnings


def test_light_that_a_gate_has_cut_up_is_not_judged():
    guard = inspect(frames_of(DIGIT, 1))
    guard.inspect(Block(0, 1, *no_frames(), gate=HOT.ravel()))
    inspect(frames_of(1.0 * HOT, 100), guard)


def test_colours_are_not_compared_with_each_other():
    red = np.stack([DIGIT, 0 * DIGIT, 0 * DIGIT], axis=2)
    inspect(frames_of(0.1 * red, 500))
    with pytest.raises(CalibrationError):
        inspect(frames_of(0.1 * red + HOT[..., None] * [0, 0.5, 0], 500))


def test_a_sensor_that_is_known_to_be_hot_is_refused_before_any_exposure():
    with photonpipe.open("emulator", hot_share=0.05, dark_rate_hz=7.5) as source:
        with pytest.raises(CalibrationError, match="photonpipe calibrate"):
            next(photonpipe.run(source, "mnist-fast", trials=1))
        assert source.read(30).first_frame == 0


def test_a_hot_file_gives_no_answer_until_it_is_calibrated(tmp_path):
    np.save(tmp_path / "hot.npy", frames_of(0.0025 * DIGIT + 0.025 * HOT, 6000) > 0)
    with photonpipe.open(tmp_path / "hot.npy", trial_frames=2000) as source, pytest.raises(CalibrationError):
        next(photonpipe.run(source, "mnist-fast"))
    with photonpipe.open(tmp_path / "hot.npy", trial_frames=2000) as source:
        masked = list(photonpipe.run(source, "mnist-fast", calibration=Calibration(HOT)))
    np.save(tmp_path / "clean.npy", np.load(tmp_path / "hot.npy") & ~HOT)
    with photonpipe.open(tmp_path / "clean.npy", trial_frames=2000) as source:
        assert len(masked) == 3 and masked == list(photonpipe.run(source, "mnist-fast"))


def test_push_is_guarded_and_stays_so_after_a_reset():
    classifier = photonpipe.Classifier("mnist-fast")
    with pytest.raises(CalibrationError):
        classifier.push(frames_of(0.0025 * DIGIT + 0.025 * HOT, 1000))
    classifier.reset()
    with pytest.raises(CalibrationError):
        classifier.push(frames_of(0.0025 * DIGIT + 0.025 * HOT, 1))


def test_pushing_the_same_frames_again_is_not_taken_for_hot_pixels():
    classifier, frames = photonpipe.Classifier("mnist-fast"), frames_of(0.0025 * DIGIT, 400)
    answers = set()
    for _ in range(50):
        answers.add(classifier.push(frames))
        classifier.reset()
    assert len(answers) == 1


def test_clean_digits_raise_no_alarm():
    with photonpipe.open("emulator") as source:
        assert len(list(photonpipe.run(source, "mnist-fast", trials=500))) == 500
