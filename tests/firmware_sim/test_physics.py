"""Each physical effect against its closed form. Seeds are fixed, and each check has a level of 1 in 10,000."""

import numpy as np
import pytest
from scipy import stats
from support.emulated import emulate

import photonpipe
from photonpipe.firmware_sim import units

ALPHA = 1e-4
FLAT = {"scenes": "flat", "height": 16, "width": 16}
DARK = FLAT | {"scenes": "dark"}


def fires(rate):
    return -np.expm1(-rate)


def assert_share(outcomes, probability):
    assert stats.binomtest(int(outcomes.sum()), outcomes.size, probability).pvalue > ALPHA


def assert_each_pixel(frames, probabilities):
    """Binary frames whose pixels are independent, each with its own probability."""
    counts, probabilities = frames.sum(0).ravel(), np.ravel(probabilities)
    assert not counts[probabilities == 0].any()
    counts, expected = counts[probabilities > 0], len(frames) * probabilities[probabilities > 0]
    variance = expected * (1 - expected / len(frames))
    assert ALPHA / 4 < stats.chi2.sf(((counts - expected) ** 2 / variance).sum(), counts.size) < 1 - ALPHA / 4
    assert abs(counts.sum() - expected.sum()) < stats.norm.isf(ALPHA / 4) * np.sqrt(variance.sum())


def assert_distribution(values, distribution):
    low, high = distribution.ppf([0.002, 0.998]).astype(int)
    seen = np.bincount(values.ravel().astype(int).clip(low, high) - low, minlength=high - low + 1)
    shares = np.diff(distribution.cdf(np.arange(low, high)), prepend=0, append=1)
    assert stats.chisquare(seen, shares * values.size).pvalue > ALPHA


def truth_about(name="emulator", **options):
    with photonpipe.open(name, **options) as source:
        return source.array


@pytest.mark.parametrize("ppp", [0.002, 0.1, 3.0])
def test_shot_noise_follows_each_pixels_level(ppp):
    scene = np.arange(256, dtype=np.uint8).reshape(1, 16, 16)
    frames = emulate(int(200 / ppp) + 2000, scenes=scene, ppp_per_frame=ppp)
    assert_each_pixel(frames, fires(ppp * (0.03 + 0.97 * scene / 255)))


def test_very_dim_light_is_not_rounded_away():
    with photonpipe.open("emulator", rates=np.full((1, 1, 1), 1e-4), trial_frames=20_000_000) as source:
        photons = 0
        while not (block := source.read(1.0)).last:
            photons += len(block.pixels)
    assert stats.binomtest(photons, 20_000_000, fires(1e-4)).pvalue > ALPHA


def test_pixels_frames_and_trials_are_independent():
    frames, p = emulate(8000, ppp_per_frame=0.2, **FLAT), fires(0.2)
    assert_distribution(frames.sum((1, 2, 3)), stats.binom(256, p))
    assert_share(frames[::2] & frames[1::2], p * p)
    assert_share(frames[:, :, ::2] & frames[:, :, 1::2], p * p)
    assert_share(frames & emulate(8000, ppp_per_frame=0.2, first_trial=1, **FLAT), p * p)
    assert_share(frames & emulate(8000, ppp_per_frame=0.2, seed=1, **FLAT), p * p)


def test_detection_probability_fill_factor_and_exposure_thin_the_light():
    options = FLAT | {"ppp_per_frame": 1.0, "detection_probability": 0.5, "fill_factor": 0.3, "exposure_s": 4e-6}
    assert_share(emulate(5000, **options), fires(0.06))
    with photonpipe.open("emulator", **options) as source:
        assert source.sensor.ppp_per_frame == pytest.approx(0.06)


def test_dark_counts_with_hot_and_dead_pixels():
    options = DARK | {"dark_rate_hz": 400.0, "dark_spread": 0.2, "hot_share": 0.1, "dead_share": 0.1}
    array = truth_about(**options)
    assert_each_pixel(emulate(20_000, **options), fires(array.dark_rate_hz * 1e-5) * ~array.dead)


def test_the_drawn_maps():
    array = truth_about("emulator:spad512", dead_share=0.02, gain_spread=0.1, dark_spread=0.2)
    assert_share(array.dead, 0.02)
    assert_share(array.hot[~array.dead], 0.05)
    assert (array.gain.mean(), array.gain.std()) == pytest.approx((1, 0.1), abs=1e-3)
    cool, hot = array.dark_rate_hz[~array.hot], array.dark_rate_hz[array.hot]
    assert (np.median(cool), cool.std(), np.median(hot)) == pytest.approx((25, 5, 2500), rel=0.01)
    assert abs(np.corrcoef(array.gain[~array.hot], cool)[0, 1]) < 0.01


def test_the_chip_is_the_same_for_every_seed_and_region():
    hot = truth_about("emulator:spad512", seed=1).hot.reshape(512, 512)
    np.testing.assert_array_equal(truth_about("emulator:spad512", region="9,20,30,40").hot, hot[9:39, 20:60].ravel())
    assert (truth_about("emulator:spad512", chip_seed=1).hot != hot.ravel()).any()


def test_maps_from_files(tmp_path):
    rng = np.random.default_rng(0)
    maps = {"dark_map": rng.uniform(200, 900, (16, 16)), "mask": rng.random((16, 16)) < 0.1}
    maps["dead_mask"] = rng.random((16, 16)) < 0.1
    for name, values in maps.items():
        np.save(tmp_path / name, values)
    frames = emulate(20_000, hot_factor=20, **DARK, **{name: tmp_path / f"{name}.npy" for name in maps})
    assert_each_pixel(frames, fires(maps["dark_map"] * np.where(maps["mask"], 20, 1) * 1e-5) * ~maps["dead_mask"])


def test_a_real_mask_gives_the_hot_pixels(shared):
    path = shared / "recordings" / "colorspad_inpaint_mask.npy"
    counts = emulate(20, "emulator:swissspad2", scenes="dark", height=254, width=496, mask=path, hot_factor=1e5).sum(0)
    np.testing.assert_array_equal(counts[..., 0] > 10, np.load(path))


def test_gain_scales_each_pixels_light():
    options = FLAT | {"gain_spread": 0.25, "ppp_per_frame": 0.1}
    assert_each_pixel(emulate(10_000, **options), fires(0.1 * truth_about(**options).gain))


def test_crosstalk_reaches_the_four_neighbours_of_the_same_colour():
    rates, expected = np.zeros((1, 4, 4, 3)), np.zeros((4, 4, 3))
    rates[0, 1, 1, 1] = rates[0, 2, 3, 0] = 0.5
    expected[[0, 2, 1, 1], [1, 1, 0, 2], 1] = expected[[1, 3, 2], [3, 3, 2], 0] = fires(0.5) * 0.2 / 4
    assert_each_pixel(emulate(50_000, rates=rates, crosstalk=0.2), expected + fires(rates[0]))


def test_crosstalk_in_even_light():
    p = fires(0.05)
    inner = emulate(10_000, ppp_per_frame=0.05, crosstalk=0.1, **FLAT)[:, 1:-1:3, 1:-1:3]
    assert_share(inner, 1 - (1 - p) * (1 - p * 0.1 / 4) ** 4)


def test_afterpulsing_follows_a_detection_by_one_frame():
    frames, p = emulate(12_000, ppp_per_frame=0.05, afterpulsing=0.2, **FLAT), fires(0.05)
    mean = 1 - (1 - p) * (1 - 0.2 * p)
    assert_share(frames[1::2], mean)
    assert_share(frames[1::3] & frames[2::3], mean * p + p * 0.2 * (1 - p))
    assert_share(frames[1::4] & frames[3::4], mean * mean)


def test_dead_time_gives_the_paralysable_count_rate():
    frames = emulate(12_000, ppp_per_frame=0.3, dead_time_s=3e-5, afterpulsing=0.5, **FLAT)
    assert_share(frames[3::4], fires(0.3) * np.exp(-0.3 * 3))
    assert not any((frames[lag:] & frames[:-lag]).any() for lag in (1, 2, 3))
    assert (frames[4:] & frames[:-4]).any()


def test_dead_time_within_a_summed_frame():
    counts = emulate(300, ppp_per_frame=50, bit_depth=8, dead_time_s=2e-7, **FLAT)[1:]
    rate = 50 / 255
    assert counts.mean() == pytest.approx(255 * fires(rate) * np.exp(-rate * 5), abs=4 * stats.sem(counts, None))


@pytest.mark.parametrize(("bits", "ppp"), [(2, 2.0), (4, 6.0), (10, 400.0)])
def test_a_multi_bit_frame_is_a_binomial_sum(bits, ppp):
    subframes = 2**bits - 1
    counts = emulate(60, ppp_per_frame=ppp, bit_depth=bits, **FLAT)
    assert_distribution(counts, stats.binom(subframes, fires(ppp / subframes)))


@pytest.mark.parametrize(("noise", "threshold"), [(0.21, 0.5), (0.5, 0.5), (0.3, 1.5), (0.0, 2.5)])
def test_a_jot_thresholds_its_charge_plus_noise(noise, threshold):
    rates, charges = np.linspace(0, 4, 64).reshape(1, 8, 8), np.arange(40)
    rates[0, 0, 1:] = rates[0, 1, 0]
    passes = stats.norm.sf(threshold, charges, noise) if noise else charges >= threshold
    expected = stats.poisson.pmf(charges, rates[..., None]) @ passes
    assert_each_pixel(emulate(10_000, rates=rates, read_noise=noise, threshold=threshold), expected)


def test_the_jot_preset_reads_false_ones_in_the_dark():
    assert_share(emulate(4, "emulator:qis", scenes="dark"), 1 - stats.norm.cdf(0.5 / 0.21) * np.exp(-0.2 / 1040))


def test_light_in_lux():
    assert_share(emulate(2000, lux=5, **FLAT), fires(1024 * 5 * 1e-5))


def test_bits_of_signal_follow_the_thesis():
    for lux, exposure_s in (300, 1 / 30), (1e-3, 8):
        ppp = units.ppp_from_lux(lux, exposure_s)
        assert units.bits_from_ppp(ppp) == pytest.approx(5 + np.log2(exposure_s) / 2 + np.log2(lux) / 2)
        assert units.ppp_from_bits(units.bits_from_ppp(ppp)) == pytest.approx(ppp)
        assert units.seconds_from_ppp(ppp, lux) == pytest.approx(exposure_s)
        assert units.lux_from_ppp(ppp, exposure_s) == pytest.approx(lux)
