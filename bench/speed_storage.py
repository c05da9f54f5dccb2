"""The log, the recording and the report, beside plain h5py and pandas, and beside a tenth of their own work."""

import itertools
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np
from measure import Row, best_time
from msgspec.structs import astuple, replace

import photonpipe
from photonpipe.log.recorder import Recorder
from photonpipe.log.rows import TRIAL
from photonpipe.log.writer import LogWriter
from photonpipe.pipeline.records import Account, Observer, Setup, Trial
from photonpipe.report.entries import load_entries
from photonpipe.report.export import csv_pages
from photonpipe.report.page import write_report
from photonpipe.sources.block import Block, Sensor
from photonpipe.sources.events import dense_events, pack_frames

TRIALS = 1_000_000
RECORDINGS = [(28, 0.0004, 1, 100_000), (28, 0.0004, 256, 5_000_000), (512, 0.001, 64, 100_000), (512, 0.3, 8, 800)]
"""A sensor's side, its detections a pixel and frame, the frames in a block, and the frames in all."""


class _Keeper(Observer):
    def __init__(self) -> None:
        self.trials: list[Trial] = []

    def start(self, setup: Setup) -> None:
        self.setup = setup

    def trial(self, trial: Trial) -> None:
        self.trials.append(trial)


def real_trials() -> _Keeper:
    with photonpipe.open("emulator") as source:
        list(photonpipe.run(source, "mnist-fast", trials=2000, observers=[keeper := _Keeper()]))
    return keeper


def write_log(path: Path, trials: int) -> float:
    """Like the other jobs below, it gives the seconds that it took, without the writing process's start-up."""
    real, writer = real_trials(), LogWriter(path, overwrite=True)
    writer.start(real.setup)
    start_s = time.perf_counter()
    for trial in itertools.islice(itertools.cycle(real.trials), trials):
        writer.trial(trial)
    writer.close(Account(0, 0, 0, 0), hurry=False)
    return time.perf_counter() - start_s


def report(path: Path, trials: int) -> float:
    start_s = time.perf_counter()
    write_report([path], path.with_suffix(".html"), csv=path.with_suffix(".csv"), overwrite=True)
    return time.perf_counter() - start_s


def random_block(side: int, chance: float, frames: int) -> Block:
    return Block(0, 0, *dense_events(np.random.default_rng(0).random((frames, side * side), "f4") < chance))


def record(path: Path, frames: int, side: int = 512, block: Block | None = None) -> float:
    block = block or random_block(side, 0.001, 50)
    recorder = Recorder(path, overwrite=True)
    recorder.begin(Sensor(name="random", height=side, width=side))
    start_s = time.perf_counter()
    for first in range(0, frames, block.frames):
        recorder.block(replace(block, first_frame=first))
    recorder.finish()
    return time.perf_counter() - start_s


def read_back(path: Path, frames: int) -> float:
    start_s = time.perf_counter()
    with photonpipe.open(path) as source:
        while not source.read(1).last:
            pass
    return time.perf_counter() - start_s


def _with_memory(job: Callable[[Path, int], float], path: Path, size: int) -> tuple[float, float]:
    seconds = min(job(path, size) for _ in range(2))
    # Unlike getrusage, this leaves out the memory of the process that started this one.
    return seconds, int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def tenfold_row(feature: str, unit: str, job: Callable[[Path, int], float], folder: Path, size: int) -> Row:
    """A speed-up of 10/11 or more means that ten times the work takes at most 11 times as long.

    The peak is the calling process's. A writing process holds no more than one batch from its queue.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        (small_s, small_mb), (large_s, large_mb) = (
            fresh.submit(_with_memory, job, folder / f"{unit}s-{count}.h5", count).result()
            for count in (size // 10, size)
        )
    baseline = f"a tenth of the {unit}s (peak {small_mb:.0f} MB)"
    return Row(
        f"{feature}, {size:,} {unit}s (peak {large_mb:.0f} MB)", unit, large_s / size, baseline, small_s * 10 / size
    )


def append_with_h5py(path: Path, pieces: list[np.ndarray]) -> None:
    """What a lab would write. It blocks the loop, and a kill can still lose flushed rows."""
    with h5py.File(path, "w") as file:
        table = file.create_dataset("rows", (0,), pieces[0].dtype, maxshape=(None,))
        for piece in pieces:
            table.resize(len(table) + len(piece), 0)
            table[len(table) - len(piece) :] = piece
            file.flush()


def log_rows(folder: Path) -> Iterator[Row]:
    import pandas as pd

    yield (written := tenfold_row("Log written", "trial", write_log, folder, TRIALS))
    singly = [np.array([astuple(trial)], TRIAL) for trial in real_trials().trials[:500]]
    h5py_s = best_time(lambda: append_with_h5py(folder / "plain.h5", singly)) / len(singly)
    yield Row("Log written", "trial", written.ours_s, "h5py, append and flush", h5py_s)

    log, short_log = (folder / f"trials-{count}.h5" for count in (TRIALS, TRIALS // 10))
    with h5py.File(log) as file:
        h5py_s = best_time(lambda: pd.DataFrame(file["trials"][:]), 2)
    ours_s = best_time(lambda: pd.DataFrame(photonpipe.load_run(log).trials, copy=False), 2)
    yield Row(f"Log loaded into pandas, {TRIALS:,} trials", "trial", ours_s / TRIALS, "h5py", h5py_s / TRIALS)

    yield tenfold_row("Report with CSV", "trial", report, folder, TRIALS)
    entries, table = load_entries([short_log]), pd.DataFrame(photonpipe.load_run(short_log).trials)[:20_000]
    ours_s = best_time(lambda: sum(map(len, csv_pages(entries)))) / (TRIALS // 10)
    yield Row("Trials as CSV", "trial", ours_s, "pandas to_csv", best_time(table.to_csv) / len(table))


def recording_rows(folder: Path, side: int, chance: float, block_frames: int, frames: int) -> Iterator[Row]:
    """Both sides begin and end with events, and the baseline stores packed bits."""
    block, path, plain = random_block(side, chance, block_frames), folder / "raw.h5", folder / "plain.h5"
    blocks = min(frames // block_frames, 1000, max(1, 50_000_000 // (side * side * block_frames)))
    shape = f"{side}x{side} at p = {chance:g}"

    def write_plain() -> None:
        append_with_h5py(plain, [pack_frames(block.offsets, block.pixels, side * side).ravel() for _ in range(blocks)])

    ours_s = min(record(path, frames, side, block) for _ in range(2)) / frames
    h5py_s = best_time(write_plain, 2) / (blocks * block_frames)
    feature = f"Recording written, {shape}, blocks of {block_frames}"
    yield Row(feature, "frame", ours_s, "h5py, append and flush packed bits", h5py_s)
    if block_frames > 1:
        with h5py.File(plain) as file:
            numpy_s = best_time(lambda: np.flatnonzero(np.unpackbits(file["rows"][:]).view(bool)), 2)
        ours_s = min(read_back(path, frames) for _ in range(2)) / frames
        baseline = "h5py, np.unpackbits and np.flatnonzero"
        yield Row(f"Recording read, {shape}", "frame", ours_s, baseline, numpy_s / (blocks * block_frames))


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        yield from log_rows(folder := Path(name))
        for recording in RECORDINGS:
            yield from recording_rows(folder, *recording)
        yield tenfold_row("Recording written, 512x512 at p = 0.001", "frame", record, folder, 1_000_000)
        yield tenfold_row("Recording read, 512x512 at p = 0.001", "frame", read_back, folder, 1_000_000)


if __name__ == "__main__":
    for row in rows():
        print(f"{row.feature}: {row.ours_s * 1e6:.3g} us a {row.unit}, {row.speedup:.2f} times {row.baseline}")
