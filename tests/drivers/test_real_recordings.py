"""Files from real instruments, against their known values and against other readers."""

import h5py
import numpy as np
import ptufile
import pytest
from support.lab_files import TPX3_TICK_S, frames_of, in_order, info, photons_of


@pytest.fixture
def real(shared):
    return shared / "recordings"


def test_a_scan_of_five_frames(real):
    path = real / "hazelnut_z1.ptu"
    frames = frames_of(path)
    assert info(path)["photons"] == 150_363
    assert frames.shape == (5, 256, 256)
    assert frames.sum((1, 2)).tolist() == [30479, 30211, 29996, 29934, 29743]
    assert frames.sum(0).max() == frames.sum(0)[178, 173] == 35


def test_a_scan_with_no_frame_marker(real):
    path = real / "beads_mt200.ptu"
    assert [info(path)[key] for key in ("photons", "frames", "height", "width")] == [73_787, 1, 50, 50]
    assert frames_of(path).sum() == 37_384


@pytest.mark.parametrize("name", ["hazelnut_z1.ptu", "beads_mt200.ptu"])
def test_scans_agree_with_ptufile(real, name):
    with ptufile.PtuFile(real / name) as file:
        expected, channels = file.decode_image(dtime=-1)[..., 0], file.active_channels
    np.testing.assert_array_equal(frames_of(real / name), expected.sum(-1))
    for channel in channels:
        np.testing.assert_array_equal(frames_of(real / name, channel=channel), expected[..., channel - channels[0]])


def test_photon_hdf5(real):
    path = real / "smfbox_6A1.hdf5"
    assert info(path)["photons"] == 977_363
    assert info(path)["duration_s"] == pytest.approx(901.94328266, abs=1e-9)
    _, frames, photons = photons_of(path, frame_period_s=1e-3)
    assert frames == info(path, frame_period_s=1e-3)["frames"] == 901_944
    assert np.bincount(photons[:, 1]).tolist() == [678_751, 298_612]
    with h5py.File(path) as file:
        ticks, detectors = file["photon_data/timestamps"][()], file["photon_data/detectors"][()]
    assert (ticks[0], ticks[-1]) == (20_734, 90_194_328_266)
    np.testing.assert_array_equal(photons, in_order(ticks // 100_000, detectors))


def test_one_timepix3_chip(real):
    path = real / "hermes_tantalum.tpx3"
    assert info(path)["photons"] == 505_721
    assert info(path)["duration_s"] == pytest.approx(4.98896, abs=5e-6)
    rows, columns = np.divmod(photons_of(path, frame_period_s=1e-4)[2][:, 1], 256)
    assert (len(rows), columns.sum(), rows.sum()) == (505_721, 64_904_167, 63_569_589)


def test_tdc_edges_are_no_hits(real):
    path = real / "hermes_1kHz_5frames.tpx3"
    assert info(path)["photons"] == frames_of(path, frame_period_s=1.0).sum() == 34


def test_hits_on_chip_2_lie_at_the_bottom_left(real):
    frames = frames_of(real / "nsls2_raw_01.tpx3", frame_period_s=1.0)
    assert frames.sum() == frames[:, 256:, :256].sum() == 12


@pytest.mark.parametrize("name", ["hermes_tantalum.tpx3", "hermes_1kHz_5frames.tpx3", "nsls2_raw_01.tpx3"])
def test_hits_agree_with_tpx3awkward_but_for_its_column_phase(real, name):
    from tpx3awkward.processing import decode_tpx3_binary, raw_as_numpy

    hits = decode_tpx3_binary(raw_as_numpy(real / name))[0]
    x, y, ticks = (hits[key].to_numpy().astype(np.int64) for key in "xyt")
    ticks -= (x // 2 - 1) % 16 + 1
    frame_ticks = 1000 if len(hits) > 12 else 1
    photons = photons_of(real / name, frame_period_s=frame_ticks * TPX3_TICK_S, quad=True)[2]
    np.testing.assert_array_equal(photons, in_order((ticks - ticks.min()) // frame_ticks, 512 * y + x))


def test_a_mask_is_one_binary_frame(real):
    facts = info(real / "colorspad_inpaint_mask.npy")
    assert [facts[key] for key in ("frames", "height", "width", "photons")] == [1, 254, 496, 4993]
