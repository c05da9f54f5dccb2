"""PTU, Photon-HDF5 and Timepix3, with the inputs on which other readers have failed."""

import tracemalloc

import numpy as np
import ptufile
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support import fuzz_tpx3
from support.lab_files import (
    TPX3_TICK_S,
    cut,
    frames_of,
    in_order,
    info,
    photon_hdf5,
    photons_of,
    ptu,
    ptu_scan,
    tpx3_chunks,
    tpx3_global_time,
    tpx3_hits,
    written,
)

import photonpipe
from photonpipe.drivers import time_tags
from photonpipe.errors import InputError
from photonpipe.sources.block import Sensor
from photonpipe.sources.source import Stop

RANDOM = np.random.default_rng(0)
# Several of the pieces in which files are read, so that time must be handed from one to the next.
TICKS, CHANNELS = np.cumsum(RANDOM.geometric(0.005, 300_000)), RANDOM.choice([0, 2], 300_000)
BY_MILLISECOND = in_order(TICKS // 100_000, CHANNELS)
SCAN = RANDOM.poisson(1.5, (40, 32, 48))


def test_a_point_ptu_is_a_stream_of_channels(tmp_path):
    path = written(tmp_path / "point.ptu", ptu(TICKS, CHANNELS, ImgHdr_LineStart=1, ImgHdr_PixX=8, ImgHdr_PixY=8))
    sensor, frames, photons = photons_of(path, frame_period_s=1e-3)
    assert (sensor.height, sensor.width, frames) == (1, 3, TICKS[-1] // 100_000 + 1)
    assert_array_equal(photons, BY_MILLISECOND)
    with ptufile.PtuFile(path) as file:
        records = file.decode_records()
    records = records[records["channel"] >= 0]
    assert_array_equal(photons, in_order(records["time"].astype(np.int64) // 100_000, records["channel"]))
    assert frames_of(path, frame_period_s=1.0, channel=2).tolist() == [[[(CHANNELS == 2).sum()]]]
    with pytest.raises(InputError, match="--frame-period"):
        photonpipe.open(path)


def test_a_ptu_whose_header_says_no_records(tmp_path):
    path = written(tmp_path / "open.ptu", ptu(TICKS, CHANNELS, TTResult_NumberOfRecords=0))
    assert_array_equal(photons_of(path, frame_period_s=1e-3)[2], BY_MILLISECOND)


def test_overflows_and_markers_are_never_photons(tmp_path):
    path = written(tmp_path / "marked.ptu", ptu([5, 3000, 9000, 70_000], 1, [0, 8, 0, 2]))
    assert info(path)["photons"] == 2
    assert frames_of(path, frame_period_s=1e-4)[:, 0, 1].tolist() == [2, 0, 0, 0, 0, 0, 0, 0]
    extras = {"photon_data/measurement_specs/detectors_specs/non_photon_id1": [9]}
    path = photon_hdf5(tmp_path / "marked.h5", [([1, 2, 3, 4], [0, 9, 1, 9])], extras)
    assert frames_of(path, frame_period_s=1.0).tolist() == [[[1, 1]]]


def test_a_ptu_with_no_photon_has_dark_frames(tmp_path):
    path = written(tmp_path / "dark.ptu", ptu([5, 25_000], 0, 8))
    assert frames_of(path, frame_period_s=1e-4).tolist() == [[[0]]] * 3
    assert info(path, frame_period_s=1e-4)["frames"] == 3


def test_a_small_step_back_is_no_timer_wrap(tmp_path):
    ticks, expected = [90, 101, 99, 250], [[[2]], [[1]], [[1]]]
    for path in written(tmp_path / "a.ptu", ptu(ticks, 0)), photon_hdf5(tmp_path / "a.h5", [(ticks, None)]):
        assert frames_of(path, frame_period_s=1e-6).tolist() == expected
    path = written(tmp_path / "a.tpx3", tpx3_chunks(tpx3_hits([1000, 1101, 1099, 1250], 0, 0)))
    assert frames_of(path, frame_period_s=100 * TPX3_TICK_S)[:, :1, :1].tolist() == expected


def test_a_ptu_that_is_not_one(tmp_path):
    with pytest.raises(InputError, match="not a PTU file"):
        photonpipe.open(written(tmp_path / "histogram.ptu", b"PQHISTO\0" + bytes(100)))
    with pytest.raises(InputError, match="cannot be read as PTU"):
        photonpipe.open(written(tmp_path / "header.ptu", ptu([1], 0)[:100]))


def test_a_cut_ptu(tmp_path):
    facts = info(cut(written(tmp_path / "cut.ptu", ptu(np.arange(100), 0)), 41))
    assert facts["photons"] == 89
    assert "11 of its 100 records are missing" in facts["warnings"][0]


@pytest.mark.parametrize("options", [{}, {"frame_marker": False}, {"timed": False}, {"ImgHdr_BiDirect": True}], ids=str)
def test_a_scan(tmp_path, options):
    path = written(tmp_path / "scan.ptu", ptu_scan(SCAN, **options))
    assert_array_equal(frames_of(path), SCAN)
    assert (info(path)["frames"], info(path)["photons"]) == (40, SCAN.sum() + 40 * 32)
    assert_array_equal(frames_of(path, frame_period_s=0.01).sum(0), SCAN.sum(0))


def test_a_scan_that_ptufile_wrote(tmp_path):
    ptufile.imwrite(tmp_path / "scan.ptu", SCAN[:3, ..., None, None].astype(np.uint8), 1e-8, 1e-10, 1e-6)
    assert_array_equal(frames_of(tmp_path / "scan.ptu"), SCAN[:3])


def test_a_cut_scan_gives_its_whole_frames(tmp_path):
    path = cut(written(tmp_path / "scan.ptu", ptu_scan(SCAN[:3])), 2000)
    assert_array_equal(frames_of(path), SCAN[:2])
    assert "its last frame is left out" in info(path)["warnings"][1]


def test_spots_are_merged_and_placed(tmp_path):
    spots = [(TICKS[channel == CHANNELS], None) for channel in (0, 2)]
    extras = {"setup/detectors/position": [[0, 0], [0, 1]]}
    sensor, _, photons = photons_of(photon_hdf5(tmp_path / "spots.h5", spots, extras), frame_period_s=1e-3)
    assert (sensor.height, sensor.width) == (2, 1)
    assert_array_equal(photons, BY_MILLISECOND // (1, 2))


@pytest.mark.parametrize(
    ("extras", "cause"),
    [
        ({"setup/detectors/id": [0]}, "not in /setup/detectors/id"),
        ({"setup/detectors/id": [0, 1], "setup/detectors/position": [[0, 0], [10**6, 10**6]]}, "a sensor has 1 to"),
        ({"setup/detectors/id": [0, 1 << 40]}, "Renumber"),
    ],
)
def test_unsound_detectors_are_refused(tmp_path, extras, cause):
    with pytest.raises(InputError, match=cause):
        frames_of(photon_hdf5(tmp_path / "a.h5", [([1, 2], [0, 1])], extras), frame_period_s=1.0)


def test_a_tpx3_run_past_the_clocks_wrap_with_hits_out_of_order(tmp_path):
    random = np.random.default_rng(1)
    ticks = np.linspace(1 << 33, 4 << 34, 200_000).astype(np.int64) + random.integers(2_000_000, size=200_000)
    rows, columns = random.integers(256, size=(2, len(ticks)))
    path = written(tmp_path / "long.tpx3", tpx3_chunks(tpx3_hits(ticks, rows, columns), chip=1))
    assert info(path)["duration_s"] == pytest.approx(np.ptp(ticks) * TPX3_TICK_S)
    expected = in_order((ticks - ticks.min()) // 640_000, 256 * rows + columns)
    assert_array_equal(photons_of(path, frame_period_s=1e-3)[2], expected)


def test_global_time_carries_the_clock_through_a_minute_of_darkness(tmp_path):
    second = round(1 / TPX3_TICK_S)
    words = [tpx3_hits([16], 0, 0), *(tpx3_global_time(n * second) for n in range(60)), tpx3_hits([60 * second], 0, 0)]
    assert info(written(tmp_path / "a.tpx3", tpx3_chunks(np.concatenate(words))))["duration_s"] == pytest.approx(60)


def test_a_quad(tmp_path):
    data = b"".join(tpx3_chunks(tpx3_hits([100] * (chip + 1), 3, 10), chip) for chip in range(4))
    frame = frames_of(written(tmp_path / "quad.tpx3", data), frame_period_s=1.0)[0]
    assert [frame[y, x] for x, y in ((266, 3), (501, 508), (245, 508), (10, 3))] == [1, 2, 3, 4]


def test_a_cut_tpx3(tmp_path):
    facts = info(cut(written(tmp_path / "a.tpx3", tpx3_chunks(tpx3_hits(np.arange(50), 0, 0))), 19))
    assert facts["photons"] == 47
    assert "at least 19 bytes" in facts["warnings"][0]


def test_damage_found_while_reading_ahead_is_not_taken_for_the_end(tmp_path, monkeypatch):
    monkeypatch.setattr("photonpipe.drivers.tpx3.Tpx3Reader.lookahead_tags", 1)
    path = written(tmp_path / "a.tpx3", tpx3_chunks(tpx3_hits(np.arange(200_000) * 640, 0, 0)) + bytes(8))
    with photonpipe.open(path, frame_period_s=1e-3, trial_frames=1000) as source:
        while (block := source.read(1.0)).end_frame < 60:
            pass
        source.control(Stop(0, block.end_frame))
        with pytest.raises(InputError, match="no chunk starts at byte 1,601,600"):
            source.read(1.0)


def test_memory_does_not_grow_with_the_tags(tmp_path):
    peaks = []
    for photons in 400_000, 400_000, 4_000_000:
        path = written(tmp_path / "a.ptu", ptu(np.arange(photons) * 10, 0))
        tracemalloc.start()
        with photonpipe.open(path, frame_period_s=1e-5) as source:
            while not source.read(1.0).last:
                pass
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


class Listed(time_tags.TagReader):
    def __init__(self, pieces, frame_ticks, lookahead_tags):
        super().__init__(Sensor(name="list", height=1, width=1, binary=False, frame_period_s=frame_ticks), 1.0)
        self.pieces, self.lookahead_tags = pieces, lookahead_tags

    def tags(self):
        return ((np.array(piece, np.int64), np.zeros(len(piece), np.uint32)) for piece in self.pieces)


@given(st.lists(st.lists(st.integers(0, 99), max_size=9), max_size=9), st.integers(1, 30), st.sampled_from([1, 99]))
def test_each_tag_is_in_its_frame_or_reported_as_late(pieces, frame_ticks, lookahead_tags):
    warnings = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time_tags, "_BATCH_TAGS", 1)
        patch.setattr(time_tags, "warn", lambda _, text: warnings.append(text))
        reader, counts = Listed(pieces, frame_ticks, lookahead_tags), []
        with pytest.raises(EOFError):
            while True:
                counts += np.diff(reader.read(len(counts), len(counts) + 7)[0]).tolist()
    expected = np.bincount(np.array([tick // frame_ticks for piece in pieces for tick in piece], np.int64))
    late = int(warnings[0].split()[0]) if warnings else 0
    assert len(counts) == len(expected) and (counts <= expected).all()
    assert sum(counts) + late == expected.sum()
    assert lookahead_tags == 1 or not late


def test_fuzzed_tpx3():
    assert min(fuzz_tpx3.fuzz(500, seed=0)) > 50
