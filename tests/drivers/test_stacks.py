"""Plain counts in .npy, HDF5 and TIFF."""

import h5py
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image
from support.lab_files import cut, frames_of, info, random_bits, written

import photonpipe
from photonpipe.errors import InputError

COUNTS = np.random.default_rng(0).poisson(0.5, (9, 6, 10)).astype(np.uint16)


def hdf5(path, data, **storage):
    with h5py.File(path, "w") as file:
        file.create_dataset("entry/frames", data=data, **storage)
        file["entry/times"] = np.arange(9)


def npy(path, data):
    with path.open("wb") as file:
        np.save(file, data)


WRITERS = {
    "npy": npy,
    "npy in Fortran order": lambda path, data: npy(path, np.asfortranarray(data)),
    "hdf5": hdf5,
    "hdf5 compressed": lambda path, data: hdf5(path, data, compression="gzip", chunks=(2, *data.shape[1:])),
    "tiff": tifffile.imwrite,
    "tiff compressed": lambda path, data: tifffile.imwrite(path, data, compression="zlib"),
    "tiff with no description": lambda path, data: tifffile.imwrite(path, data, metadata=None),
    "tiff big-endian": lambda path, data: tifffile.imwrite(path, data, byteorder=">", bigtiff=True),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("dtype", ["?", "u1", "<u2", ">u2", ">i8", "f4"])
def test_a_stack_however_it_is_saved(tmp_path, writer, dtype):
    WRITERS[writer](path := tmp_path / "essai n°1 é", COUNTS.astype(dtype))
    assert_array_equal(frames_of(path), COUNTS.astype(dtype))


@pytest.mark.parametrize("writer", WRITERS)
def test_colour(tmp_path, writer):
    colour = np.stack([COUNTS, COUNTS[::-1], 2 * COUNTS], axis=-1)
    WRITERS[writer](tmp_path / "stack", colour)
    assert_array_equal(frames_of(tmp_path / "stack"), colour)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("frames", [1, 3, 4])
def test_a_short_tiff_is_frames_and_not_colours(tmp_path, frames):
    tifffile.imwrite(tmp_path / "a.tif", COUNTS[:frames])
    assert_array_equal(frames_of(tmp_path / "a.tif"), COUNTS[:frames])


@pytest.mark.parametrize("compression", [None, "packbits", "tiff_adobe_deflate"])
def test_pages_that_pillow_wrote(tmp_path, compression):
    first, *others = map(Image.fromarray, COUNTS)
    first.save(tmp_path / "a.tif", save_all=True, append_images=others, compression=compression)
    assert_array_equal(frames_of(tmp_path / "a.tif"), COUNTS)


def test_a_tiff_of_no_known_type_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", COUNTS)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as file:
        file.pages.first.tags["BitsPerSample"].overwrite(255)
    with pytest.raises(InputError, match="no known type"):
        photonpipe.open(tmp_path / "a.tif")


def test_imagej(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", COUNTS, imagej=True, truncate=True)
    assert_array_equal(frames_of(path), COUNTS)
    tifffile.imwrite(path, COUNTS.reshape(3, 3, 6, 10), imagej=True, metadata={"axes": "TCYX"})
    with pytest.raises(InputError, match="several axes"):
        photonpipe.open(path)


@pytest.mark.parametrize("writer", ["npy", "tiff", "tiff compressed"])
def test_a_stack_cut_anywhere_gives_whole_frames_or_a_message(tmp_path, writer):
    WRITERS[writer](path := tmp_path / "stack", COUNTS)
    lengths = set()
    while cut(path, min(61, path.stat().st_size)).stat().st_size:
        try:
            frames = frames_of(path)
        except InputError:
            continue
        assert_array_equal(frames, COUNTS[: len(frames)])
        assert len(frames) == 9 or "cut short" in info(path)["warnings"][0]
        lengths.add(len(frames))
    assert lengths >= set(range(1, 9))


@pytest.mark.parametrize("writer", ["npy in Fortran order", "hdf5"])
def test_a_cut_that_spoils_every_frame_is_named(tmp_path, writer):
    WRITERS[writer](path := tmp_path / "stack", COUNTS)
    with pytest.raises(InputError, match=r"lacks 10 bytes|truncated"):
        photonpipe.open(cut(path, 10))


def test_room_that_was_never_written_is_not_darkness(tmp_path):
    with h5py.File(path := tmp_path / "aborted.h5", "w") as file:
        file.create_dataset("frames", (1 << 40, 6, 10), "u2", chunks=(1, 6, 10))[:9] = COUNTS
        file.create_dataset("empty", (1 << 20, 6, 10), "u2")
    assert_array_equal(frames_of(path, dataset="frames"), COUNTS)
    assert "never written" in info(path, dataset="frames")["warnings"][0]
    with pytest.raises(InputError, match="no frame was ever written"):
        photonpipe.open(path, dataset="empty")
    with pytest.raises(InputError, match="its stacks are empty, frames"):
        photonpipe.open(path)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (COUNTS / 7, "is not a count"),
        (COUNTS * np.nan, "nan is not a count"),
        (COUNTS.astype(np.int8) - 1, "0 to 65,535"),
        (COUNTS.astype(np.int64) << 20, "0 to 65,535"),
        (COUNTS.astype(object), "not photon counts"),
        (COUNTS.ravel(), "has the shape"),
        (COUNTS[:0], "has the shape"),
        (COUNTS[:, :0], "a sensor has 1 to"),
    ],
)
def test_what_is_not_counts_is_refused(tmp_path, array, cause):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match=rf"a\.npy: .*{cause}"):
        frames_of(tmp_path / "a.npy")


@pytest.mark.parametrize("shape", [(1, 10**6, 10**6), (1 << 70, 2, 2), (1, 4097, 4096)])
def test_a_header_past_the_limits_is_refused(tmp_path, shape):
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "|u1", "fortran_order": False, "shape": shape})
    with pytest.raises(InputError, match=r"16,777,216 pixels|has the shape"):
        photonpipe.open(tmp_path / "a.npy")


def test_bytes_are_counts_only_where_they_cannot_be_bits(tmp_path):
    bits = random_bits(50, 28, 28, p=0.001).astype(np.uint8)
    np.save(path := tmp_path / "a.npy", bits)
    assert info(path)["format"] == "npy"
    for doubtful in bits * 200, bits * 0:
        np.save(path, doubtful)
        with pytest.raises(InputError, match="Choose one with --format"):
            photonpipe.open(path)
        assert_array_equal(frames_of(path, format="npy"), doubtful)


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (None, {}, "no such file"),
        (b"", {}, "is empty"),
        (b"hello", {}, "not recognised"),
        (b"hello", {"format": "jpeg"}, "no format is called jpeg"),
        (b"hello", {"format": "spad512", "colour": 1}, "colour does not apply"),
        *((b"hello", {"format": name}, "a.dat") for name in ("npy", "hdf5", "tiff", "tpx3", "spad512", "spad512-png")),
    ],
)
def test_what_cannot_be_opened_is_named(tmp_path, content, options, cause):
    if content is not None:
        written(tmp_path / "a.dat", content)
    with pytest.raises(InputError, match=cause):
        photonpipe.open(tmp_path / "a.dat", **options)
