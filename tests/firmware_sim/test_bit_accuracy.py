"""The compiled emulator against the plain-Python model of its specification, and both against golden vectors."""

import hashlib
from decimal import Decimal
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import emulator_model as model
from support.emulated import emulate, read_trial

import photonpipe
from photonpipe.firmware_sim.generator import PHOTON, draw, exponential

SCENES = (np.arange(120) * 89 % 311 - 55).clip(0).reshape(2, 4, 5, 3).astype(np.uint8)
SMALL = {"height": 9, "width": 11, "scale": 2, "ppp_per_frame": 0.4}
SPAD = {
    **{"detection_probability": 0.5, "fill_factor": 0.7, "gain_spread": 0.2, "exposure_s": 8e-6, "dead_share": 0.1},
    **{"dark_rate_hz": 300.0, "dark_spread": 0.5, "hot_share": 0.1, "crosstalk": 0.2, "afterpulsing": 0.3},
}
STREAM = {"trigger": "none", "blank_frames": 3, "blank_jitter_frames": 4, "show_frames": 5, "place": "random"}
GOLDEN = {
    "ideal": ({}, "a25a0c18e86e4465"),
    "spad": (SPAD | {"seed": 2**63 - 1, "chip_seed": 5}, "a96f77dd8ee1e031"),
    "summed": (SPAD | {"bit_depth": 3, "dead_time_s": 3e-6, "region": (1, 2, 6, 7)}, "4cd23a557cd8571f"),
    "jot": ({"read_noise": 0.21, "seed": 3}, "1883e389d3b2e668"),
    "stream": (SPAD | STREAM | {"absent_share": 0.3, "first_trial": 9}, "a60b72b610aab2cb"),
}


def modelled(scenes, trial, frames, options):
    return np.array(list(islice(model.Model(scenes.tolist(), **options).frames(trial), frames)))


def digest(frames):
    return hashlib.sha256(frames.astype("<u2").tobytes()).hexdigest()[:16]


def test_the_generator_is_splitmix64():
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert [draw(1234567, n) for n in range(3)] == [value >> 1 for value in published]


def test_no_entry_of_the_table_depends_on_the_machines_logarithm():
    for step, entry in enumerate(model.TABLE):
        exact = PHOTON * (Decimal(2048) / (1024 + step)).ln()
        assert abs(exact - entry) < 0.4999  # Rounding errors in the double are below 0.00002.


@given(st.integers(0, 2**63 - 1))
def test_the_integer_logarithm(bits):
    assert exponential(bits) == model.exponential(bits)
    assert exponential(bits) / PHOTON == pytest.approx(-np.log((bits | 1) / 2**63), abs=2e-7)


@pytest.mark.parametrize("case", GOLDEN)
def test_golden_vectors(case):
    options, golden = GOLDEN[case]
    assert digest(modelled(SCENES, 0, 40, SMALL | options)) == golden
    assert digest(emulate(40, scenes=SCENES, **SMALL | options)) == golden


@pytest.mark.parametrize(
    ("name", "frames", "golden"),
    [
        ("emulator", 2000, "fc9aa48c105d163f"),
        ("emulator:spad512", 4, "1136f0fb2d44cb47"),
        ("emulator:swissspad2", 4, "2fe2cb720c35eacb"),
        ("emulator:qis", 2, "39e4034e186b098a"),
    ],
)
def test_golden_presets(name, frames, golden):
    assert digest(emulate(frames, name)) == golden


SHARE = st.sampled_from([0.0, 0.15, 0.6, 1.0])
OPTIONS = st.fixed_dictionaries(
    {"seed": st.integers(0, 2**63 - 1), "scale": st.integers(1, 2)},
    optional={
        **dict.fromkeys(["gain_spread", "dark_spread", "hot_share", "crosstalk", "afterpulsing"], SHARE),
        **dict.fromkeys(["dark_share", "absent_share", "dead_share"], st.sampled_from([0.0, 0.3])),
        **dict.fromkeys(["blank_frames", "blank_jitter_frames", "first_trial", "chip_seed"], st.integers(0, 4)),
        "ppp_per_frame": st.sampled_from([1e-3, 0.07, 3.0]),
        "bit_depth": st.integers(1, 3),
        "dead_time_s": st.sampled_from([4e-6, 1e-5, 3.5e-5]),
        "read_noise": st.sampled_from([0.21, 0.6]),
        "threshold": st.sampled_from([0.5, 1.0, 1.5]),
        "region": st.sampled_from([(0, 0, 1, 1), (3, 4, 6, 5), (2, 0, 1, 11)]),
        "place": st.just("random"),
        "place_step": st.integers(1, 3),
        "show_frames": st.integers(1, 6),
    },
)


@given(OPTIONS, st.sampled_from([1, 3]), st.integers(1, 9), st.integers(1, 20))
def test_the_model_matches_at_any_block_size_and_after_any_stop(options, channels, block_frames, first_stop):
    scenes, options = SCENES[..., :channels], SMALL | {"dark_rate_hz": 200.0} | options
    with photonpipe.open("emulator", scenes=scenes, block_frames=block_frames, **options) as source:
        read_trial(source, first_stop)
        frames = read_trial(source, 10)
    np.testing.assert_array_equal(frames.reshape(10, -1), modelled(scenes, 1, 10, options))


def test_the_model_matches_a_saturated_sensor():
    options = SMALL | {"ppp_per_frame": 500.0, "dark_share": 0.5, "read_noise": 2.0, "threshold": 16.0}
    np.testing.assert_array_equal(emulate(2, scenes=SCENES, **options).reshape(2, -1), modelled(SCENES, 0, 2, options))
