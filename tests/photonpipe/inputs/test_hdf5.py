"""An HDF5 file cannot make us read another file."""

import h5py
import numpy as np
import pytest
from support.lab_files import frames_of, photon_hdf5

import photonpipe
from photonpipe.errors import InputError
from photonpipe.inputs.hdf5 import open_hdf5
from photonpipe.pixelmap.calibration_file import load_calibration

FRAMES = np.full((2, 3, 4), 7, np.uint8)


def link(file, other):
    file["deep/frames"] = h5py.ExternalLink(other, "frames")


def soft_link_to_a_link(file, other):
    file["deep/frames"] = h5py.ExternalLink(other, "/")
    file["a"] = h5py.SoftLink("/deep/frames/frames")


def raw_storage(file, other):
    with h5py.File(other) as source:
        offset = source["frames"].id.get_offset()
    file.create_dataset("deep/frames", FRAMES.shape, "u1", external=[(other, offset, FRAMES.size)])


def virtual(file, other):
    layout = h5py.VirtualLayout(FRAMES.shape, "u1")
    layout[:] = h5py.VirtualSource(other, "frames", FRAMES.shape)
    file.create_virtual_dataset("deep/frames", layout)


@pytest.mark.parametrize("point", [link, soft_link_to_a_link, raw_storage, virtual])
def test_each_way_out_of_the_file_is_refused_by_each_reader(tmp_path, point):
    with h5py.File(other := str(tmp_path / "other.h5"), "w") as file:
        file["frames"] = FRAMES
    for path in tmp_path / "stack.h5", photon_hdf5(tmp_path / "tags.h5", [([1], None)]):
        with h5py.File(path, "a") as file:
            point(file, other)
        with h5py.File(path) as file:
            assert (file.get("a", file["deep/frames"])[()] == FRAMES).all(), "plain h5py must follow it"
        for read in photonpipe.open, photonpipe.load_run, lambda path: load_calibration(path, (3, 4, 1)), open_hdf5:
            with pytest.raises(InputError, match="'deep/frames' points to data in another file"):
                read(path)
        for name in "photon-hdf5", "recording":
            with pytest.raises(InputError, match="another file"):
                photonpipe.open(path, format=name)


def test_links_within_the_file_are_fine_even_in_a_circle(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["entry/frames"] = FRAMES
        file["entry/up"], file["loop"], file["data"] = file["/"], h5py.SoftLink("/loop"), h5py.SoftLink("/entry/frames")
    assert (frames_of(tmp_path / "a.h5") == FRAMES).all()
    assert (frames_of(tmp_path / "a.h5", dataset="data") == FRAMES).all()
