import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from photonpipe.errors import CalibrationError, InputError
from photonpipe.pixelmap.calibration import Calibration
from photonpipe.pixelmap.mapping import DROPPED, Mapping, build_pixel_map, map_sensor, with_defaults
from photonpipe.pixelmap.stored import restore_mapping, store_pixel_map
from photonpipe.sources.block import Sensor


def apply(pixel_map, image):
    height, width, channels = pixel_map.input_shape
    used = pixel_map.targets != DROPPED
    inputs = np.bincount(pixel_map.targets[used], (pixel_map.weights * image.ravel())[used], height * width * channels)
    return inputs.reshape(channels, height, width).transpose(1, 2, 0)


@given(
    size=st.tuples(st.integers(1, 5), st.integers(1, 5), st.sampled_from([1, 3])),
    corner=st.tuples(st.integers(0, 4), st.integers(0, 4)),
    binning=st.integers(1, 3),
    rotate=st.sampled_from([0, 90, 180, 270, -90]),
    flip=st.booleans(),
)
def test_the_map_does_what_numpy_does_step_by_step(size, corner, binning, rotate, flip):
    (rows, columns, channels), (top, left) = size, corner
    image = np.random.default_rng(0).integers(0, 100, (20, 21, channels))
    region = image[top : top + rows * binning, left : left + columns * binning]
    expected = np.rot90(region.reshape(rows, binning, columns, binning, channels).sum((1, 3)), rotate // 90)
    expected = np.fliplr(expected) if flip else expected
    mapping = Mapping(f"{top}, {left},{rows * binning},{columns * binning}", binning, rotate, flip)
    pixel_map = build_pixel_map(image.shape, expected.shape, mapping)
    np.testing.assert_array_equal(apply(pixel_map, image), expected)
    assert set(pixel_map.weights[pixel_map.targets != DROPPED]) == {1}


@pytest.fixture
def flawed():
    rng = np.random.default_rng(1)
    return Calibration(
        bad=rng.random((12, 16)) < 0.2, gain=rng.uniform(0.5, 2, (12, 16)), dark_per_frame=np.eye(12, 16)
    )


def test_good_pixels_make_up_for_bad_ones_and_for_their_own_gain(flawed):
    pixel_map = build_pixel_map((12, 16, 1), (3, 4, 1), Mapping(bin=4, calibration=flawed))
    even_light = np.where(flawed.bad, 1e6, 5 * flawed.gain)
    np.testing.assert_allclose(apply(pixel_map, even_light), 5 * 16, rtol=1e-6)


@pytest.mark.parametrize("calibrated", [False, True])
def test_a_stored_map_comes_back_bit_for_bit(flawed, calibrated, tmp_path):
    mapping = Mapping((2, 4, 8, 12), 2, 270, True, flawed if calibrated else None)
    stored = build_pixel_map((12, 16, 1), (6, 4, 1), mapping)
    with h5py.File(tmp_path / "map.h5", "w") as file:
        store_pixel_map(file, stored)
        restored = build_pixel_map((12, 16, 1), (6, 4, 1), restore_mapping(file, "map.h5"))
    np.testing.assert_equal(tuple(restored), tuple(stored))


def test_what_the_user_gives_replaces_only_that_part_of_a_stored_mapping(flawed):
    stored = Mapping((0, 0, 8, 8), 2, calibration=flawed)
    assert with_defaults(Mapping(), stored) == stored
    assert with_defaults(Mapping(bin=4), stored) == Mapping(bin=4, calibration=flawed)
    assert with_defaults(Mapping(calibration="new.h5"), stored) == Mapping((0, 0, 8, 8), 2, calibration="new.h5")


@pytest.mark.parametrize(
    ("sensor_shape", "options", "message"),
    [
        ((512, 512, 1), {}, "--roi 4,4,504,504 --bin 18"),
        ((512, 512, 1), {"roi": "100,100,60,60", "bin": 3}, "--roi 102,102,56,56 --bin 2"),
        ((512, 512, 1), {"roi": "500,0,28,28"}, "reaches past"),
        ((16, 16, 1), {}, "only shrink"),
        ((28, 28, 3), {}, "channels differ"),
        ((28, 28, 1), {"roi": "1,2,3"}, "TOP,LEFT,HEIGHT,WIDTH"),
        ((28, 28, 1), {"roi": (0, 0, 28.5, 28)}, "TOP,LEFT,HEIGHT,WIDTH"),
        ((28, 28, 1), {"roi": (-1, 0, 28, 28)}, "negative"),
        ((28, 28, 1), {"bin": 0}, "--bin 0"),
        ((28, 28, 1), {"rotate": 45}, "--rotate 45"),
        ((28, 28, 1), {"calibration": Calibration(np.zeros((4, 4)))}, "for a 4x4 sensor"),
    ],
)
def test_a_map_that_cannot_be_is_explained(sensor_shape, options, message):
    with pytest.raises(InputError, match=message):
        build_pixel_map(sensor_shape, (28, 28, 1), Mapping(**options))


def test_a_region_with_no_good_pixel_is_refused():
    with pytest.raises(CalibrationError, match="every pixel"):
        build_pixel_map((2, 2, 1), (2, 2, 1), Mapping(calibration=Calibration(np.ones((2, 2)))))


@pytest.mark.parametrize("gain", [np.nan, np.inf, -1, 0, 1e-9])
def test_a_gain_that_would_give_an_absurd_weight_is_refused(gain):
    with pytest.raises(InputError, match="gain"):
        Calibration(np.zeros((1, 2)), gain=[[1, gain]])


@pytest.mark.parametrize(
    ("timing", "dark"),
    [
        ({"frame_period_s": 1e-4}, 0.01),
        ({"frame_period_s": 1e-4, "settings": {"exposure_s": 2e-5}}, 0.002),
        ({}, 0.001),
    ],
)
def test_dark_counts_follow_the_exposure_of_the_run(timing, dark):
    calibration = Calibration(np.zeros((2, 2)), dark_per_frame=np.full((2, 2), 0.001), exposure_s=1e-5)
    sensor = Sensor(name="test", height=2, width=2, **timing)
    assert map_sensor(sensor, sensor.shape, Mapping(calibration=calibration)).dark_per_frame == pytest.approx(dark)
