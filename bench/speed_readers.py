"""Each file reader beside its peer, from the page cache, and a full-rate recording through `photonpipe replay`.

Ours always goes from the path to checked blocks of photons by frame. A peer stops at whatever it gives.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import photoncube
import ptufile
import tifffile
import tpx3awkward.processing
from measure import Row, best_time
from PIL import Image

import photonpipe
from photonpipe.drivers.export import convert_file
from photonpipe.sources.events import check_block, packed_events

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support import lab_files

SIDE = 512
FRAME_BYTES = SIDE * SIDE // 8
CAMERA_PERIOD_S = 1e-5


def random_packed(frames: int, frame_bytes: int, p: float, rng: np.random.Generator) -> np.ndarray:
    data = np.zeros(frames * frame_bytes, np.uint8)
    bits = np.cumsum(rng.geometric(p, int(8.2 * p * data.size) + 1000)) - 1
    bits = bits[bits < 8 * data.size]
    np.bitwise_or.at(data, bits >> 3, (1 << (bits & 7)).astype(np.uint8))
    return data.reshape(frames, frame_bytes)


def read_through(path: Path, **options: Any) -> int:
    photons = 0
    with photonpipe.open(path, **options) as source, suppress(EOFError):
        while (block := source.read(1.0)) is not None:
            check_block(block, source.sensor)
            photons += len(block.pixels)
    return photons


def row(feature: str, unit: str, units: int, ours: Callable[[], object], name: str, peer: Callable[[], object]) -> Row:
    """The two take turns, so that a busy spell of the machine falls on both."""
    ours_s, peer_s = np.min([[best_time(work, 1) for work in (ours, peer)] for _ in range(2)], axis=0)
    return Row(feature, unit, ours_s / units, name, peer_s / units)


def packed_rows(folder: Path, rng: np.random.Generator) -> Iterator[Row]:
    cube, numpy = folder / "cube.npy", "np.unpackbits and np.flatnonzero"

    def unpack_cube() -> None:
        frames = photoncube.PhotonCube.open(str(cube))
        for index in range(len(frames)):
            frames[index]

    for side, p, frames in (SIDE, 0.001, 2048), (SIDE, 0.3, 256), (128, 0.0001, 16384), (1024, 0.01, 256):
        np.save(cube, random_packed(frames, side * side // 8, p, rng).reshape(frames, side, -1))
        yield row(
            f"read a photon cube, {side}x{side}, p = {p}",
            "frame",
            frames,
            lambda: read_through(cube, format="photoncube"),
            "photoncube, which only unpacks",
            unpack_cube,
        )

    (series := folder / "series").mkdir()
    data = random_packed(2048, FRAME_BYTES, 0.001, rng)
    for number, part in enumerate(np.split(data, 8)):
        part.tofile(series / f"RAW{number:05}.bin")
    for layout, frames in ("swissspad2", 4096), ("swissspad2-full", 2048):
        yield row(
            f"read {layout} .bin, p = 0.001",
            "frame",
            frames,
            lambda layout=layout: read_through(series, format=layout),
            "photoncube convert_to_npy, which leaves bits packed",
            lambda layout=layout: photoncube.PhotonCube.convert_to_npy(str(series), str(cube), "full" in layout),
        )

    def load_and_unpack() -> None:
        for file in series.iterdir():
            for frame in np.fromfile(file, np.uint8).reshape(-1, FRAME_BYTES):
                np.flatnonzero(np.unpackbits(frame).view(np.bool_))

    yield row("read spad512 .bin, p = 0.001", "frame", 2048, lambda: read_through(series), numpy, load_and_unpack)

    pieces = np.split(data, 32)
    yield row(
        "packed 512x512 frames in memory to events, p = 0.001",
        "frame",
        2048,
        lambda: [packed_events(piece) for piece in pieces],
        numpy,
        lambda: [np.flatnonzero(np.unpackbits(frame).view(np.bool_)) for frame in data],
    )

    first = series / "RAW00000.bin"
    yield row(
        "convert spad512 .bin to .npy",
        "frame",
        256,
        lambda: convert_file(first, cube, lambda *_: None, options={}, overwrite=True),
        "np.unpackbits, np.rot90 and np.save",
        lambda: np.save(cube, np.rot90(np.unpackbits(np.fromfile(first, "u1")).reshape(-1, SIDE, SIDE), 1, (1, 2))),
    )

    lists = [np.append(np.flatnonzero(np.unpackbits(frame)), SIDE * SIDE).astype("<u4") for frame in data[:256]]
    np.concatenate(lists * 128).tofile(first)

    def split_and_rotate() -> None:
        words = np.fromfile(first, "<u4")
        is_end = words == SIDE * SIDE
        column, from_bottom = np.divmod(words[~is_end], SIDE)
        _ = np.flatnonzero(is_end), (SIDE - 1 - from_bottom) * SIDE + column

    yield row("read sparse spad512 .bin", "frame", 32768, lambda: read_through(first), "numpy", split_and_rotate)


def stack_rows(folder: Path, rng: np.random.Generator) -> Iterator[Row]:
    frames = np.unpackbits(random_packed(1000, FRAME_BYTES, 0.001, rng)).reshape(-1, SIDE, SIDE)
    npy, hdf5, tiff, images = (folder / name for name in ("stack.npy", "stack.h5", "stack.tif", "images"))

    def stack_row(kind: str, path: Path, count: int, name: str, peer: Callable[[], object]) -> Row:
        return row(f"read {kind}, 512x512, p = 0.001", "frame", count, lambda: read_through(path), name, peer)

    def load_hdf5() -> np.ndarray:
        with h5py.File(hdf5) as file:
            return file["frames"][()]

    def load_tiff() -> np.ndarray:
        return tifffile.imread(tiff, maxworkers=1)

    np.save(npy, frames)
    yield stack_row("a .npy stack", npy, 1000, "np.load and np.flatnonzero", lambda: np.flatnonzero(np.load(npy) > 0))
    for is_compressed, kind in (False, "a plain"), (True, "a compressed"):
        with h5py.File(hdf5, "w") as file:
            storage = {"compression": "gzip", "chunks": (4, SIDE, SIDE)} if is_compressed else {}
            file.create_dataset("frames", data=frames, **storage)
        tifffile.imwrite(tiff, frames, compression="zlib" if is_compressed else None)
        for form, path, name, load in ("HDF5", hdf5, "h5py", load_hdf5), ("TIFF", tiff, "tifffile", load_tiff):
            yield stack_row(f"{kind} {form} stack", path, 1000, name, load)
            if not is_compressed:
                name += ", then np.flatnonzero"
                yield stack_row(f"{kind} {form} stack", path, 1000, name, lambda load=load: np.flatnonzero(load() > 0))
    images.mkdir()
    for number, frame in enumerate(frames[:300]):
        Image.fromarray(frame.astype(np.uint16)).save(images / f"IMG{number:05}.png")
    yield stack_row(
        "a PNG series", images, 300, "Pillow", lambda: [np.asarray(Image.open(f)) for f in images.iterdir()]
    )


def tag_rows(folder: Path, rng: np.random.Generator, photons: int = 8_000_000) -> Iterator[Row]:
    ticks, channels = np.cumsum(rng.geometric(0.01, photons)), rng.integers(2, size=photons)

    def tag_row(kind: str, path: Path, name: str, peer: Callable[[], object], **options: Any) -> Row:
        count = read_through(path, **options)
        return row(f"read {kind}", "photon", count, lambda: read_through(path, **options), name, peer)

    def decode_ptu(method: str, **options: Any) -> None:
        with ptufile.PtuFile(ptu) as file:
            getattr(file, method)(**options)

    ptu = lab_files.written(folder / "tags.ptu", lab_files.ptu(ticks, channels))
    yield tag_row(
        "a point PTU", ptu, "ptufile decode_records", lambda: decode_ptu("decode_records"), frame_period_s=1e-4
    )

    def frame_ptu() -> None:
        with ptufile.PtuFile(ptu) as file:
            records = file.decode_records()
        is_photon = records["channel"] >= 0
        _ = np.cumsum(np.bincount(records["time"][is_photon].view(np.int64) // 10_000)), records["channel"][is_photon]

    yield tag_row("a point PTU", ptu, "ptufile, then numpy to cut frames", frame_ptu, frame_period_s=1e-4)
    ptu.write_bytes(lab_files.ptu_scan(rng.poisson(0.5, (200, 256, 256))))
    yield tag_row("a PTU scan", ptu, "ptufile decode_image", lambda: decode_ptu("decode_image", dtime=-1, channel=-1))

    def load_tags() -> None:
        with h5py.File(hdf5) as file:
            _ = file["photon_data/timestamps"][()], file["photon_data/detectors"][()]

    storage = {"compression": "gzip", "compression_opts": 1, "shuffle": True, "chunks": (1 << 14,)}
    hdf5 = lab_files.photon_hdf5(folder / "tags.h5", [(ticks, channels)], {"setup/detectors/id": [0, 1]}, **storage)
    yield tag_row("Photon-HDF5, compressed", hdf5, "h5py", load_tags, frame_period_s=1e-4)

    ticks = 100 * ticks[: photons // 4]
    hits = lab_files.tpx3_hits(ticks + rng.integers(200_000, size=len(ticks)), *rng.integers(256, size=(2, len(ticks))))
    words = [(lab_files.tpx3_global_time(int(ticks[n])), hits[n : n + 50_000]) for n in range(0, len(hits), 50_000)]
    tpx3 = lab_files.written(folder / "hits.tpx3", lab_files.tpx3_chunks(np.concatenate(sum(words, ()))))
    yield tag_row(
        "Timepix3",
        tpx3,
        "tpx3awkward",
        lambda: tpx3awkward.processing.decode_tpx3_binary(tpx3awkward.processing.raw_as_numpy(tpx3)),
        frame_period_s=1e-4,
    )


def write_search(folder: Path, files: int, rng: np.random.Generator) -> list[str]:
    """A SPAD512's folder at p = 0.001, and the options that search all of it for a faint square on a 16x16 grid.

    No decision stops an exposure, since the folder is one stream: every frame is read and used.
    """
    (folder / "acq").mkdir()
    for number in range(files):
        random_packed(1000, FRAME_BYTES, 0.001, rng).tofile(folder / "acq" / f"RAW{number:05}.bin")
    rates = np.full((2, 32, 32), 0.001)
    rates[1, 12:20, 12:20] *= 1.5
    np.save(folder / "templates.npy", rates)
    options = ["--templates", folder / "templates.npy", "--target", 1, "--error", 0.001]
    return [sys.executable, "-m", "photonpipe", "replay", *map(str, options), "--overwrite", f"--out={folder}/run.h5"]


def frames_used(folder: Path) -> int:
    return int(photonpipe.load_run(folder / "run.h5").trials["frames"].sum())


def search_rows(folder: Path, rng: np.random.Generator, files: int = 100) -> Iterator[Row]:
    command = write_search(folder, files, rng)

    def replay_time(path: Path, frames: int) -> float:
        start_s = time.perf_counter()
        subprocess.run([*command, str(path)], check=True, stdout=subprocess.DEVNULL)
        elapsed_s = time.perf_counter() - start_s
        assert frames_used(folder) == frames
        return elapsed_s

    short_s = min(replay_time(folder / "acq" / "RAW00000.bin", 1000) for _ in range(3))
    long_s = min(replay_time(folder / "acq", 1000 * files) for _ in range(3))
    feature, camera = "`replay` of packed 512x512, p = 0.001, through template search", "the camera at 100,000 a second"
    yield Row(f"{feature}, once started", "frame", (long_s - short_s) / (1000 * files - 1000), camera, CAMERA_PERIOD_S)
    yield Row(f"{feature}, {files},000 frames with start-up", "frame", long_s / (1000 * files), camera, CAMERA_PERIOD_S)


def rows() -> Iterator[Row]:
    for group in packed_rows, stack_rows, tag_rows, search_rows:
        with tempfile.TemporaryDirectory() as folder:
            yield from group(Path(folder), np.random.default_rng(0))


if __name__ == "__main__":
    for each in rows():
        print(f"{each.feature}: {each.ours_s * 1e9:,.1f} ns a {each.unit}, {each.speedup:.2f} times {each.baseline}")
