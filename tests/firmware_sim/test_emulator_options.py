import numpy as np
import pytest
from support.emulated import emulate

import photonpipe
from photonpipe.errors import InputError


def test_options_as_text_or_numpy_scalars():
    plain = emulate(50, ppp_per_frame=0.1, seed=3, paced=False, region=(1, 2, 3, 4))
    np.testing.assert_array_equal(emulate(50, ppp_per_frame="1e-1", seed="3", paced="False", region="1,2,3,4"), plain)
    np.testing.assert_array_equal(
        emulate(50, ppp_per_frame=np.float64(0.1), seed=np.int8(3), region=[1, 2, 3, 4]), plain
    )


@pytest.mark.parametrize(
    "convert", [lambda a: a.astype(">u2") * np.array(257, ">u2"), lambda a: a / 255, np.asfortranarray]
)
def test_scenes_of_any_type_and_order(convert):
    scenes = (np.arange(24).reshape(2, 3, 4) % 5 == 0).astype(np.uint8) * 255
    expected = emulate(20, scenes=scenes, ppp_per_frame=1)
    np.testing.assert_array_equal(emulate(20, scenes=convert(scenes), ppp_per_frame=1), expected)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_sensor_file(tmp_path, encoding, newline):
    folder = tmp_path / "mon capteur é"
    folder.mkdir()
    np.save(folder / "hot.npy", np.eye(32, dtype=bool))
    lines = ["# ours", 'preset = "spad512"', "", "height = 32", "width = 32", "seed = 1", 'mask = "hot.npy"']
    (folder / "lab.TOML").write_bytes(newline.join(lines).encode(encoding))
    with photonpipe.open(f"emulator:{folder / 'lab.TOML'}", seed=2) as source:
        assert source.sensor.shape == (32, 32, 1) and source.sensor.has_hot_pixels
        assert (source.sensor.settings["seed"], source.sensor.settings["dark_rate_hz"]) == (2, 25)
        np.testing.assert_array_equal(source.array.hot, np.eye(32).ravel())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "sets nothing"),
        ("height: 3", "not valid TOML.*line 1"),
        ("fill_factor = 0,5", "not valid TOML"),
        ("[sensor]\nheight = 3", "option sensor does not apply"),
        ("preset = [1]", "no preset"),
        ("fill_factor = 50", "fill_factor cannot be 50"),
        ("rates = 1979-05-27", "rates must be an array"),
    ],
)
def test_a_bad_sensor_file(tmp_path, text, message):
    (tmp_path / "lab.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        photonpipe.open(f"emulator:{tmp_path / 'lab.toml'}")


@pytest.mark.parametrize(
    ("preset", "options", "message"),
    [
        (":spad", {}, "no preset is called spad"),
        (":absent.toml", {}, "absent.toml"),
        ("", {"dark_rate": 3}, "dark_rate does not apply. Did you mean dark_rate_hz"),
        ("", {"ppp_per_frame": "nan"}, "ppp_per_frame cannot be"),
        ("", {"seed": -1}, "seed cannot be -1"),
        ("", {"trigger": "external"}, "Choose from decision, none"),
        ("", {"exposure_s": 1}, "does not fit a frame"),
        ("", {"lux": 1, "ppp_per_frame": 1}, "contradict"),
        ("", {"hot_share": 0.05}, "Set dark_rate_hz"),
        ("", {"height": 20}, "does not fit on 20x28"),
        ("", {"place": "1,0"}, "leaves the sensor"),
        ("", {"place": "left"}, "place cannot be"),
        ("", {"region": "20,0,9,9"}, "reaches past"),
        ("", {"region": "1,2"}, "region 1,2: write it as"),
        ("", {"channels": 3}, "the scenes have 1"),
        ("", {"labels": [1, 2]}, "500 scenes but 2 labels"),
        ("", {"scenes": "absent"}, "no such file"),
        ("", {"scenes": np.ones((4, 4))}, "has the shape"),
        ("", {"scenes": np.full((1, 4, 4), 255.0)}, "reach 255"),
        ("", {"rates": [[[1, np.nan]]]}, "finite"),
        ("", {"rates": [[[1], [1, 2]]]}, "rectangular"),
        ("", {"dark_map": np.ones((3, 3))}, "Set height and width"),
        ("", {"scale": 100_000}, "16,777,216 pixels"),
        ("", {"scenes": "flat", "height": 10**6, "width": 10**6}, "16,777,216 pixels"),
        ("", {"paced": True, "trigger": "none", "frame_period_s": 1e-9}, "Raise show_frames"),
        ("", {"dead_time_s": 10}, "Shorten"),
        (":spad512", {"ppp_per_frame": 1e9, "bit_depth": 12}, "Lower ppp_per_frame"),
        (":qis", {"bit_depth": 16}, "false ones"),
    ],
)
def test_a_bad_option_is_named(preset, options, message):
    with pytest.raises(InputError, match=message):
        photonpipe.open("emulator" + preset, **options)
