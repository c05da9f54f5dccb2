"""Each kind of test from the command line: live on the emulator, then in replay, with a log of each."""

import shlex

import numpy as np
import pytest
from PIL import Image
from scipy.stats import binom
from support.likelihoods import search_scenes, spot

import photonpipe
from photonpipe.cli.main import build_app
from photonpipe.errors import InputError

SHAPES = np.array([spot(8, 1.5), np.roll(spot(8, 1.5), 2, axis=1), spot(8, 3) / 2])
IMAGES = np.rint(255 * SHAPES).astype(np.uint8)
RATES = 0.05 * (0.03 + 0.97 * IMAGES / 255)
NAMES = "middle", "right", "wide"
SPOTS = "--scenes spots --ppp-per-frame 0.05"
GRID = "--set rates=grid.npy --labels grid.txt"
STREAM = "--trigger none --set blank_frames=1000 --set blank_jitter_frames=0 --set show_frames=3000"
DECIDED = "label", "truth", "frames", "photons", "confidence", "location", "onset_frame", "onset_latest", "dose"


def command(line):
    build_app()(shlex.split(line), standalone_mode=False)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, image in zip(NAMES, IMAGES, strict=True):
        (tmp_path / "spots" / name).mkdir(parents=True)
        for path in f"spots/{name}/one.png", f"{name}.png":
            Image.fromarray(image).save(path)
    np.save("rates.npy", RATES)
    np.save("grid.npy", search_scenes(RATES, 2)["rates"])
    np.save("gains.npy", np.ones((2, 2)))
    (tmp_path / "grid.txt").write_text("absent\npresent\n" * 4)
    (tmp_path / "priors.csv").write_text("wide,20\nmiddle,50\nright,30\n")
    (tmp_path / "costs.csv").write_text(",middle,right,wide\nmiddle,0,1,1\nright,9,0,1\nwide,1,1,0\n")


def live_and_replayed(source, test, trials=24):
    command(f"attach emulator {source} {test} --trials {trials} --out live.h5 --record raw.h5")
    command(f"replay raw.h5 {test} --trials {trials} --out again.h5")
    live, again = photonpipe.load_run("live.h5"), photonpipe.load_run("again.h5")
    for column in DECIDED:
        assert live.trials[column].tolist() == again.trials[column].tolist(), column
    assert len(live) == trials
    assert live.summary.labelled >= 0.75 * trials
    assert live.summary.errors <= 2
    return live.trials, live.provenance["decider"]


@pytest.mark.parametrize(
    "templates",
    [
        "--templates spots",
        "--templates middle.png --templates right.png --templates wide.png --brightness 0.2,5",
        "--templates wide=wide.png --templates middle=middle.png --templates right=right.png --dark-rate 1e-5",
    ],
)
def test_templates_from_images(templates):
    assert live_and_replayed(SPOTS, templates)[1]["certified"]


def test_images_need_no_light_level_on_a_source_that_knows_none():
    frames = np.random.default_rng(0).poisson(RATES.repeat(2000, axis=0)) > 0
    np.save("frames.npy", frames)
    command("replay frames.npy --templates spots --error 1e-4 --trial-frames 1000 --out run.h5")
    assert photonpipe.load_run("run.h5").trials["label"].tolist() == [0, 0, 1, 1, 2, 2]


def test_templates_from_a_labelled_recording_are_not_certified():
    command(f"attach emulator {SPOTS} --seed 9 --templates spots --exposure-frames 20000 --record reference.h5")
    decider = live_and_replayed(SPOTS, "--templates reference.h5")[1]
    assert (decider["estimated"], decider["certified"]) == (True, False)


def test_references_that_are_mostly_noise_are_refused():
    for name in "one", "other":
        np.save(f"{name}.npy", np.random.default_rng(len(name)).poisson(RATES[0], (500, 8, 8)) > 0)
    with pytest.raises(InputError, match="shot noise"):
        command(f"attach emulator {SPOTS} --templates one.npy --templates other.npy")


def test_priors_and_costs_are_matched_by_name_and_logged():
    decider = live_and_replayed(SPOTS, "--templates spots --priors priors.csv --costs costs.csv")[1]
    assert decider["priors"] == pytest.approx([0.5, 0.3, 0.2])
    assert decider["costs"][1][0] == pytest.approx(9 * decider["costs"][0][1])
    assert not decider["certified"]


def test_a_prior_of_zero_rules_a_digit_out_and_voids_the_certificate(tmp_path):
    (tmp_path / "odd.txt").write_text("0\n1\n" * 5)
    command("attach emulator --model mnist-fast --priors odd.txt --exposure-frames 400 --trials 30 --out run.h5")
    run = photonpipe.load_run("run.h5")
    assert set(run.trials["label"].tolist()) <= {-1, 1, 3, 5, 7, 9}
    assert set(run.trials["frames"].tolist()) == {400}
    assert not run.provenance["decider"]["certified"]


@pytest.mark.parametrize(
    ("source", "test"),
    [(SPOTS, "--templates spots --background 0.0015"), ("", "--model mnist --background 7.5e-5")],
)
def test_watching(source, test):
    trials, decider = live_and_replayed(f"{source} {STREAM}", f"{test} --false-alarms-per-frame 1e-8", trials=8)
    assert np.abs(trials["onset_frame"] - np.arange(1000, 32_000, 4000)).max() < 150
    assert decider["false_alarms_per_frame"] == 1e-8


def test_the_background_may_be_a_recording():
    np.save("empty.npy", np.random.default_rng(0).poisson(0.0015, (20_000, 8, 8)) > 0)
    decider = live_and_replayed(f"{SPOTS} {STREAM}", "--templates spots --background empty.npy", trials=8)[1]
    assert decider["background_photons_per_frame"] == pytest.approx(64 * 0.0015, rel=0.1)


@pytest.mark.parametrize(
    "options",
    [
        "--active --gains gains.npy",
        "--rule a-sprt --time-cost 1e-5",
        "--mix middle=1 --mix middle=1,wide=1 --mix-priors 3,1",
        "--mix middle=1 --mix wide=1 --mean-field",
    ],
)
def test_searching(options):
    trials, decider = live_and_replayed(GRID, f"--templates spots --white-rate 0.05 --target right {options}")
    assert (trials["location"] == np.tile([-1, 0, -1, 1, -1, 2, -1, 3], 3)).sum() >= 22
    assert (trials["dose"] > 0).all() == decider["active"] == ("--active" in options)


def test_a_network_searches_a_wide_sensor_that_is_sometimes_empty():
    source = "--set width=84 --set place=random --set place_step=28 --set absent_share=0.3"
    trials, _ = live_and_replayed(source, "--model mnist --target 0 --target 1 --target 2 --target 3 --target 4")
    assert set(trials["truth"].tolist()) == {0, 1}
    assert set(trials["location"].tolist()) == {-1, 0, 1, 2}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "--model .* or --templates"),
        ("--model mnist --templates spots", "do not go together"),
        ("--model mnist --active", "--active applies only with"),
        ("--templates spots --rule hardmax", "--rule applies only with --target"),
        ("--templates missing.png", "no such file"),
        ("--templates spots --brightness bright", "LOW,HIGH"),
        ("--templates spots --costs priors.csv", "priors.csv"),
        ("--templates spots --target cat", "cat"),
        ("--templates spots --target right --mix wide", "LABEL=SHARE"),
        ("--templates spots --target right --mix wide=1 --mix-priors half", "one number for each"),
        ("--templates spots --target right --roi 0,0,7,8", "do not tile"),
        ("--templates spots --target right --exposure-frames 5", "--target and --exposure-frames"),
        ("--templates spots --background nan", "missing value"),
    ],
)
def test_a_bad_option_is_named_before_anything_is_written(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        command(f"attach emulator {SPOTS} {options} --out run.h5")
    assert not (tmp_path / "run.h5").exists()


def test_a_calibrated_sensor_keeps_the_error_rate_where_dark_counts_outshine_the_scene():
    sensor = "emulator:spad512 --set height=64 --set width=64 --set dark_spread=0.2"
    tiles = np.rint(np.array([50, 255])[:, None, None] * spot(16, 3)).astype(np.uint8)
    np.savez("grid.npz", images=search_scenes(tiles, 4)["rates"], labels=np.arange(32) % 2)
    for name, image in zip(("dim", "bead"), tiles, strict=True):
        Image.fromarray(image).save(f"{name}.png")
    command(f"calibrate {sensor} --set scenes=dark --out chip.h5")
    test = "--templates dim.png --templates bead.png --target bead --calibration chip.h5"
    command(f"attach {sensor} --scenes grid.npz {test} --trials 400 --out run.h5")
    assert binom.sf(photonpipe.load_run("run.h5").summary.errors - 1, 400, 0.01) > 0.01
