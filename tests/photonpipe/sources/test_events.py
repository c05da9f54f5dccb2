import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from photonpipe.errors import InputError, SourceError
from photonpipe.sources.block import Block, Sensor
from photonpipe.sources.events import (
    Scanner,
    check_block,
    dense_events,
    pack_frames,
    packed_events,
    slice_block,
    to_dense,
)

SEEDS = st.integers(0, 2**32)
DENSITIES = st.sampled_from([0, 0.001, 0.1, 1])


@given(SEEDS, st.integers(1, 300), DENSITIES, st.sampled_from(["?", "u1", "i1", "u2", ">u2", "i8"]), st.booleans())
def test_dense_frames_come_back_from_their_events(seed, width, density, dtype, fortran):
    rng = np.random.default_rng(seed)
    most = 1 if dtype == "?" else min(np.iinfo(dtype).max, 1024)
    frames = (rng.integers(1, most + 1, (70, 9, width)) * (rng.random((70, 9, width)) < density)).astype(dtype)
    frames = np.asfortranarray(frames) if fortran else frames
    flat = frames.reshape(70, -1)
    assert np.array_equal(to_dense(Block(0, 0, *dense_events(flat)), 9 * width), flat)
    scanner = Scanner((9, width, 1))
    assert np.array_equal(np.concatenate([to_dense(block, 9 * width) for block in scanner.blocks(frames)]), flat)
    assert np.array_equal([to_dense(block, 9 * width)[0] for block in scanner.blocks(frames[3])], flat[3:4])


@given(SEEDS, st.integers(1, 1500), DENSITIES, st.booleans())
def test_packed_frames_give_the_bits_that_numpy_unpacks(seed, frame_bytes, density, msb_first):
    rng = np.random.default_rng(seed)
    bits = rng.random((6, 8 * frame_bytes)) < density
    packed = np.packbits(bits, axis=1, bitorder="big" if msb_first else "little")
    table = rng.permutation(8 * frame_bytes).astype(np.uint32)
    offsets, pixels = packed_events(packed, table, msb_first=msb_first)
    assert np.array_equal(to_dense(Block(0, 0, offsets, pixels), 8 * frame_bytes)[:, table], bits)
    plain = packed_events(packed, msb_first=msb_first)
    assert np.array_equal(pack_frames(*plain, 8 * frame_bytes), np.packbits(bits, axis=1, bitorder="little"))


@pytest.mark.parametrize(
    ("frames", "cause"),
    [(np.zeros((4, 5), int), "shape"), (np.zeros((4, 4)), "float64"), (np.full((4, 4), -1, np.int8), "-1")],
)
def test_frames_that_are_not_counts_are_refused(frames, cause):
    with pytest.raises(InputError, match=cause):
        list(Scanner((4, 4, 1)).blocks(frames))


def test_slices_share_out_what_surrounds_a_block():
    block = Block(0, 10, *dense_events(np.eye(4, dtype=bool)), last=True, lost=3)
    head, tail = slice_block(block, 0, 1), slice_block(block, 1, 4)
    assert (head.lost, head.last, tail.lost, tail.last, tail.first_frame) == (3, False, 0, True, 11)
    assert np.array_equal(to_dense(tail, 4), np.eye(4)[1:])


@pytest.mark.parametrize(
    "damage",
    [
        {"pixels": np.array([0, 4], np.uint32)},
        {"pixels": np.array([0, 1], np.int64)},
        {"pixels": np.zeros(4, np.uint32)[::2]},
        {"offsets": np.array([0, 3, 2], np.uint32)},
        {"offsets": np.array([1, 2], np.uint32)},
        {"offsets": np.array([0, 1], np.uint32)},
        {"offsets": np.zeros(0, np.uint32)},
        {"counts": np.ones(1, np.uint16)},
        {"gate": np.ones(3, bool)},
    ],
)
def test_a_block_that_would_mislead_a_kernel_is_refused(damage):
    sensor = Sensor(name="test", height=2, width=2)
    block = Block(0, 0, np.array([0, 1, 2], np.uint32), np.array([0, 3], np.uint32))
    check_block(block, sensor)
    with pytest.raises(SourceError):
        check_block(replace(block, **damage), sensor)
