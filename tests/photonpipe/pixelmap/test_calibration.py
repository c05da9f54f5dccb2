import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image

import photonpipe
from photonpipe.errors import CalibrationError, InputError
from photonpipe.pixelmap.calibration_file import load_calibration
from photonpipe.pixelmap.measuring import Stack, from_dark, from_scenes, stack_frames, with_flat_field

SHAPE = 48, 64, 1
VERSION_1 = Path(__file__).with_name("calibration_v1.h5")
CHIP = {"height": 48, "width": 64, "dark_rate_hz": 25, "hot_share": 0.05, "dead_share": 0.01, "gain_spread": 0.15}
HOT = np.random.default_rng(0).random(SHAPE) < 0.05


def counted(rates, frames):
    return Stack("test", np.random.default_rng(1).poisson(rates * frames).astype(float), frames, False, 1e-5)


def blob(peak):
    rows, columns = np.mgrid[:48, :64]
    return peak * np.exp(-((rows - 24) ** 2 + (columns - 32) ** 2) / 150)[..., None]


def test_the_command_finds_the_emulated_chip(cli, tmp_path):
    settings = [f"--set={name}={value}" for name, value in CHIP.items()]
    done = cli("calibrate", "emulator", *settings, "--frames", 100_000, "--out", tmp_path / "é 1.h5")
    found = load_calibration(tmp_path / "é 1.h5", SHAPE)
    with photonpipe.open("emulator", scenes="dark", **CHIP) as source:
        chip = source.array
    good = ~found.bad.ravel()
    np.testing.assert_array_equal(~good, chip.hot | chip.dead)
    assert f"Bad pixels: {(~good).sum()} of 3,072" in done.stdout
    assert found.dark_rate_hz.ravel()[good].mean() == pytest.approx(chip.dark_rate_hz[good].mean(), rel=0.02)
    assert found.dark_rate_hz.ravel()[chip.hot] == pytest.approx(chip.dark_rate_hz[chip.hot], rel=0.1)
    assert np.std(found.gain.ravel()[good] - chip.gain[good]) < 0.06


def test_the_command_reads_files_adds_a_mask_and_overwrites_nothing(cli, tmp_path):
    np.save(tmp_path / "dark.npy", np.random.default_rng(2).random((1000, 48, 64)) < np.where(HOT, 0.2, 1e-4)[..., 0])
    np.save(tmp_path / "mask.npy", mask := np.eye(48, 64, dtype=bool))
    command = "calibrate", "dark.npy", "--mask", "mask.npy", "--out", "out.h5"
    cli(*command, cwd=tmp_path)
    assert "exists already" in cli(*command, "--frames", 1000, cwd=tmp_path, check=False).stderr
    np.testing.assert_array_equal(load_calibration(tmp_path / "out.h5", SHAPE).bad[..., 0], mask)
    cli(*command, "--frames", 1000, "--overwrite", cwd=tmp_path)
    np.testing.assert_array_equal(load_calibration(tmp_path / "out.h5", SHAPE).bad[..., 0], mask | HOT[..., 0])


def test_binary_frames_are_corrected_for_photons_that_share_a_frame():
    with photonpipe.open("emulator", rates=np.full((1, 8, 8), 1.5)) as source:
        stack = stack_frames(source, 2000)
    assert stack.counts.mean() / stack.frames == pytest.approx(1.5, rel=0.02)


@pytest.mark.parametrize("dark", [0, 1e-6, 1e-4, 1e-2])
def test_hot_pixels_are_found_however_quiet_the_others(dark):
    np.testing.assert_array_equal(from_dark(counted(np.where(HOT, 0.02 + 100 * dark, dark), 5000)).bad, HOT)


def test_hot_rows_and_columns_are_not_taken_for_a_scene():
    hot = HOT & (np.arange(64) > 40)[:, None]
    hot[7], hot[:, 20] = True, True
    np.testing.assert_array_equal(from_dark(counted(np.where(hot, 0.025, 2.5e-4), 20_000)).bad, hot)


@pytest.mark.parametrize("frames", [100, 300, 1000])
def test_too_short_a_measurement_is_refused_and_not_trusted(frames):
    with pytest.raises(CalibrationError, match="too few"):
        from_dark(counted(np.where(HOT, 0.0075, 7.5e-5), frames))


def test_an_uncapped_lens_is_noticed_and_can_be_declared():
    lit = counted(np.where(HOT, 0.025, 1e-4) + blob(0.0025), 20_000)
    with pytest.raises(CalibrationError, match="Cap the lens"):
        from_dark(lit)
    np.testing.assert_array_equal(from_scenes(lit).bad, HOT)


@pytest.mark.parametrize(("spread", "frames", "tolerance"), [(0, 20_000, 0.03), (0.3, 2_000_000, 0.06)])
def test_dark_rates_keep_their_own_spread_and_not_their_shot_noise(spread, frames, tolerance):
    rates = 2.5e-4 * np.random.default_rng(3).lognormal(0, spread, SHAPE)
    assert np.std(from_dark(counted(rates, frames)).dark_per_frame - rates) < tolerance * 2.5e-4


def test_a_short_flat_field_does_not_add_its_shot_noise_to_an_even_sensor():
    dark = from_dark(counted(np.full(SHAPE, 1e-4), 1000))
    assert with_flat_field(dark, counted(np.full(SHAPE, 0.05), 1000)).gain.std() < 0.01


@pytest.mark.parametrize(
    ("light", "message"),
    [(np.full(SHAPE, 0.005), "more light"), (0.05 + blob(1), "far from even"), (np.ones((4, 4, 1)), "another size")],
)
def test_a_useless_flat_field_is_refused(light, message):
    with pytest.raises(CalibrationError, match=message):
        with_flat_field(from_dark(counted(np.full(SHAPE, 1e-4), 1000)), counted(light, 1000))


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGB", "RGBA", "I;16"])
def test_an_image_marks_every_pixel_that_is_not_white(mode, tmp_path):
    image = Image.fromarray(np.where(HOT[..., 0], 0, 65535).astype(np.uint16))
    (image if mode == "I;16" else image.convert("L").convert(mode)).save(tmp_path / "mask.PNG")
    np.testing.assert_array_equal(load_calibration(tmp_path / "mask.PNG", SHAPE).bad, HOT)


@pytest.mark.parametrize(
    ("mask", "message"),
    [(~HOT, "inverted"), (HOT * 0.3, "True or 1"), (HOT[1:], "has shape"), (HOT[0, 0], "one value")],
)
def test_a_doubtful_mask_is_refused(mask, message, tmp_path):
    np.save(tmp_path / "mask.npy", mask)
    with pytest.raises(InputError, match=message):
        load_calibration(tmp_path / "mask.npy", SHAPE)


def test_the_real_swissspad2_mask_fits_the_half_array(shared):
    path = shared / "recordings/colorspad_inpaint_mask.npy"
    bad = load_calibration(path, (256, 512, 1)).bad[..., 0]
    np.testing.assert_array_equal(bad[2:, :496], np.load(path))
    assert bad[2:, :496].sum() == 4993
    assert bad[:2].all() and bad[:, 496:].all()


def test_dark_frames_with_the_real_masks_clusters_pass_for_dark(shared):
    hot = np.load(shared / "recordings/colorspad_inpaint_mask.npy")[..., None]
    np.testing.assert_array_equal(from_dark(counted(np.where(hot, 0.0075, 7.5e-5), 20_000)).bad, hot)


def test_a_file_of_version_1_still_loads():
    calibration = load_calibration(VERSION_1, (2, 3, 1))
    assert calibration.response[..., 0].tolist() == [[1, 0, 0.5], [2, 1, 1]]
    assert calibration.dark_rate_hz[0, :, 0] == pytest.approx([25, 2500, 25])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.attrs.modify("version", 2), "version 2"),
        (lambda file: file.attrs.pop("format"), "not a calibration"),
        (lambda file: file.attrs.modify("exposure_s", np.nan), "exposure"),
        (lambda file: file.pop("bad"), "lacks"),
        (lambda file: file["gain"].write_direct(np.full((2, 3, 1), np.nan)), "finite"),
        (lambda file: (file.pop("gain"), file.create_dataset("gain", (1 << 20, 1 << 20, 1), "f4")), "at most"),
    ],
)
def test_a_damaged_file_is_explained(damage, message, tmp_path):
    with h5py.File(shutil.copy(VERSION_1, tmp_path / "damaged.h5"), "r+") as file:
        damage(file)
    with pytest.raises(InputError, match=message):
        load_calibration(tmp_path / "damaged.h5", (2, 3, 1))
