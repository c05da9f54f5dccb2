"""The files of the SPAD512 and the SwissSPAD2, and photon cubes."""

import json

import numpy as np
import photoncube
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, PngImagePlugin
from support import fuzz_bin
from support.lab_files import (
    blocks_of,
    cut,
    frames_of,
    info,
    random_bits,
    spad512_dense,
    spad512_sparse,
    swissspad2,
    written,
)

import photonpipe
from photonpipe.errors import InputError

FRAMES = random_bits(7, 512, 512)
ENCODINGS = pytest.mark.parametrize("encode", [spad512_dense, spad512_sparse])


@ENCODINGS
def test_a_spad512_folder_is_read_in_the_order_of_its_numbers(tmp_path, encode):
    folder = tmp_path / "données 1" / "acq00001"
    for number, frames in (9, FRAMES[:3]), (10, FRAMES[3:6]), (11, FRAMES[6:]):
        written(folder / f"RAW{number}.bin", encode(frames))
    written(folder / "._RAW9.bin", bytes(4096))
    written(folder / "notes.txt", b"cells")
    assert_array_equal(frames_of(folder), FRAMES)
    assert_array_equal(frames_of(folder / "RAW10.bin"), FRAMES[3:6])
    assert info(folder)["warnings"] == []


def test_a_dump_of_several_bursts(tmp_path):
    path = written(tmp_path / "dump", spad512_dense(FRAMES[:2]) + b"DONE" + spad512_dense(FRAMES[2:]) + b"DONE")
    assert_array_equal(frames_of(path), FRAMES)
    assert info(path)["warnings"] == []


@pytest.mark.parametrize("ending", [b"", b"DONE"])
def test_pixels_that_spell_done_are_pixels(tmp_path, ending):
    frame = b"DONE" + bytes(32768 - 8) + b"DONE"
    facts = info(written(tmp_path / "RAW00000.bin", 2 * frame + ending))
    assert (facts["frames"], facts["photons"]) == (2, 4 * int.from_bytes(b"DONE").bit_count())


@pytest.mark.parametrize(
    ("bits", "dtype", "mean"), [(8, "u1", 0.01), (8, "u1", 150), (12, "<u2", 0.1), (12, "<u2", 900)]
)
def test_a_dump_of_counts_is_not_taken_for_bits(tmp_path, bits, dtype, mean):
    counts = np.random.default_rng(0).poisson(mean, (2, 512, 512)).astype(dtype)
    path = written(tmp_path / "dump.bin", counts.tobytes() + b"DONE")
    with pytest.raises(InputError, match="--set bits=N"):
        photonpipe.open(path)
    assert_array_equal(frames_of(path, bits=bits), counts)
    assert info(written(path, spad512_dense(FRAMES[np.arange(8) % 7]) + b"DONE"))["frames"] == 8


def test_a_narrow_dump(tmp_path):
    path = written(tmp_path / "dump.bin", spad512_dense(FRAMES[..., :16]) + b"DONE")
    assert_array_equal(frames_of(path, format="spad512", width=16), FRAMES[..., :16])
    with pytest.raises(InputError, match="width=N"):
        photonpipe.open(path)


def test_an_alpha_with_hot_pixels_is_not_taken_for_a_spad512(tmp_path):
    frames = random_bits(4, 1024, 1024) | random_bits(1024, 1024, seed=1)
    path = written(tmp_path / "RAW00000.bin", spad512_dense(frames))
    with pytest.raises(InputError, match=r"spad-alpha \(4 frames.* spad512 \(16 frames"):
        photonpipe.open(path)
    assert_array_equal(frames_of(path, format="spad-alpha"), frames)


def test_a_size_alone_settles_no_layout(tmp_path):
    path = written(tmp_path / "capture.bin", bytes(1 << 20))
    with pytest.raises(
        InputError, match=r"1,048,576 bytes fit .*spad512 \(32 frames.*swissspad2 \(64 frames.*--format"
    ):
        photonpipe.open(path)
    with pytest.raises(InputError, match=r"fit swissspad2 .* no proof"):
        photonpipe.open(cut(path, 16384))


@pytest.mark.parametrize(("layout", "height"), [("swissspad2", 256), ("swissspad2-full", 512)])
def test_swissspad2_agrees_with_photoncube(tmp_path, layout, height):
    frames = FRAMES[:4, :height]
    (flat := tmp_path / "flat").mkdir()
    for number, part in (63, frames[:2]), (64, frames[2:]):
        written(tmp_path / "nested" / "0" / str(number // 64) / f"filename{number}.bin", swissspad2(part))
    assert_array_equal(frames_of(tmp_path / "nested", format=layout), frames)
    with pytest.raises(InputError, match="Choose one with --format"):
        photonpipe.open(tmp_path / "nested")

    written(flat / "filename0.bin", swissspad2(frames).ljust(8 << 20, b"\0"))
    photoncube.PhotonCube.convert_to_npy(str(flat), str(tmp_path / "cube.npy"), height == 512)
    assert_array_equal(np.unpackbits(np.load(tmp_path / "cube.npy")[:4], axis=2), frames)
    theirs, ours = blocks_of(tmp_path / "cube.npy", format="photoncube"), blocks_of(flat, format=layout)
    assert theirs[0].frames == ours[0].frames
    assert_array_equal(*(np.sort(np.concatenate([b.pixels for b in blocks])) for _, blocks in (theirs, ours)))


@pytest.mark.parametrize("order", "CF")
def test_a_cube_agrees_with_photoncube_once_it_is_named(tmp_path, order):
    frames, path = random_bits(9, 12, 32, p=0.2), tmp_path / "cube.npy"
    np.save(path, np.packbits(frames, axis=2).copy(order))
    with pytest.raises(InputError, match=r"both npy \(9 frames of 12x4\) and photoncube \(9 frames of 12x32\)"):
        photonpipe.open(path)
    cube = photoncube.PhotonCube.open(str(path))
    assert_array_equal(frames_of(path, format="photoncube"), frames)
    if order == "C":
        assert_array_equal([cube[n] for n in range(len(cube))], frames)
    assert_array_equal(frames_of(path, format="photoncube", width=27), frames[..., :27])


@pytest.mark.parametrize(("axis", "stated"), [(2, 2), (1, 1), (2, None), (1, None), (None, None)])
def test_visionsim(tmp_path, axis, stated):
    frames = random_bits(5, 11, 13, 3, p=0.3)
    np.save(tmp_path / "frames.npy", np.packbits(frames, axis=axis) if axis else frames.astype(np.uint8))
    sidecar = {"file_path": "/far/frames.npy", "h": 11, "w": 13, "c": 3, "bitpack": bool(axis), "bitpack_dim": stated}
    (tmp_path / "transforms.json").write_text(json.dumps(sidecar), encoding="utf-8-sig")
    for path in tmp_path, tmp_path / "frames.npy", tmp_path / "transforms.json":
        assert_array_equal(frames_of(path), frames)
    (tmp_path / "transforms.json").write_text(json.dumps(sidecar | {"w": 99}))
    with pytest.raises(InputError, match="does not describe"):
        photonpipe.open(tmp_path)


def test_a_png_series_has_no_ceiling_and_states_its_exposure(tmp_path):
    counts, notes = np.random.default_rng(0).integers(38_530, size=(3, 6, 5), dtype=np.uint16), PngImagePlugin.PngInfo()
    notes.add_text("Integration time", "250 ms")
    for number, frame in enumerate(counts):
        Image.fromarray(frame).save(tmp_path / f"IMG{number:05}.png", pnginfo=notes)
    assert_array_equal(frames_of(tmp_path), counts)
    assert info(tmp_path)["duration_s"] == 0.75
    cut(tmp_path / "IMG00002.png", 30)
    assert_array_equal(frames_of(tmp_path), counts[:2])
    assert "IMG00002.png: it is cut short" in info(tmp_path)["warnings"][0]


@ENCODINGS
def test_a_cut_file_gives_its_whole_frames(tmp_path, encode):
    path = cut(written(tmp_path / "RAW00000.bin", encode(FRAMES)), 101)
    assert_array_equal(frames_of(path), FRAMES[:6])
    assert "cut short after 6 whole frames" in info(path)["warnings"][0]


@ENCODINGS
def test_dropped_frames_are_a_gap_and_later_ones_keep_their_numbers(tmp_path, encode):
    for number in 0, 2, 3:
        written(tmp_path / f"RAW{number:05}.bin", encode(FRAMES[2 * number : 2 * number + 2]))
    cut(tmp_path / "RAW00002.bin", 12)
    facts = info(tmp_path)
    assert (facts["frames"], facts["lost_frames"], len(facts["warnings"])) == (4, 3, 2)
    blocks = blocks_of(tmp_path, trial_frames=3)[1]
    assert [sum(block.lost for block in blocks if block.trial == trial) for trial in range(3)] == [1, 2, 0]
    assert_array_equal(frames_of(tmp_path)[[0, 1, 4, 6]], FRAMES[[0, 1, 4, 6]])


def test_a_cut_between_two_frames_is_a_gap_too(tmp_path):
    for number, frames in enumerate([512, 500, 3]):
        written(tmp_path / f"filename{number}.bin", bytes(16384 * frames))
    facts = info(tmp_path, format="swissspad2")
    assert (facts["frames"], facts["lost_frames"]) == (1015, 12)


def test_two_recordings_in_one_folder_are_not_mixed(tmp_path):
    for name in "acq00001", "acq00002":
        written(tmp_path / name / "RAW00000.bin", spad512_dense(FRAMES[:1]))
    with pytest.raises(InputError, match="different recordings"):
        photonpipe.open(tmp_path)


@pytest.mark.parametrize("words", [[5, 262145, 262144], [5, 5, 262144]])
def test_a_sparse_index_past_the_sensor_or_given_twice_is_refused(tmp_path, words):
    with pytest.raises(InputError, match="not lists of a SPAD512's pixels"):
        frames_of(written(tmp_path / "RAW00000.bin", np.array(words, "<u4").tobytes()), format="spad512-sparse")


def test_fuzzed_files():
    assert min(fuzz_bin.fuzz(400, seed=0)) > 40
