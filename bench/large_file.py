"""Peak memory and time of `photonpipe replay` on 4 GB recordings of four kinds, and on a tenth of the first.

Run as `python bench/large_file.py`. It needs 5 GB in the temporary folder, and fails past either limit.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from speed_readers import frames_used, lab_files, write_search

from photonpipe.log.recorder import write_recording

FILES = 132
MOST_MEMORY_MB = 500
MOST_TIME_RATIO = 11


def replay(command: list[str], path: Path, frames: int) -> tuple[float, float]:
    """Gives the seconds, and the peak megabytes of the largest process."""
    start_s = time.perf_counter()
    # A child's peak starts at its parent's size, so a small Python stands between.
    report = (
        "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)"
    )
    report += "; print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    peak = int(subprocess.check_output([sys.executable, "-c", report, *command, str(path)]))
    time_s, peak_mb = time.perf_counter() - start_s, peak * (1 if sys.platform == "darwin" else 1024) / 1e6
    assert frames_used(path.parent) == frames
    size_gb = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path])) / 1e9
    print(f"{path.name:<12} {size_gb:4.2f} GB {frames:>9,} frames {time_s:5.1f} s {peak_mb:4.0f} MB", flush=True)
    return time_s, peak_mb


def write_events(path: Path, first_file: Path, repeats: int = 4100) -> int:
    """photonpipe's own recording of the same 1,000 frames again and again. Gives the frames."""
    sensor, blocks = lab_files.blocks_of(first_file)
    shifted = (replace(b, first_frame=1000 * n + b.first_frame, last=False) for n in range(repeats) for b in blocks)
    write_recording(path, replace(sensor, frames=1000 * repeats), shifted)
    return 1000 * repeats


def write_hits(path: Path, rng: np.random.Generator, turns: int = 64) -> int:
    """Timepix3 hits that fill whole turns of its clock, 64 to a frame of 2^17 ticks. Gives the frames."""
    ticks = np.arange(0, 1 << 34, 1 << 11)
    turn = lab_files.tpx3_chunks(lab_files.tpx3_hits(ticks, *rng.integers(256, size=(2, len(ticks)))))
    with path.open("wb") as file:
        file.writelines([turn] * turns)
    return turns << 17


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = write_search(folder, FILES, np.random.default_rng(0))
        files, tenth = sorted((folder / "acq").iterdir()), folder / "tenth"
        tenth.mkdir()
        for file in files[: FILES // 10]:
            os.link(file, tenth / file.name)
        subprocess.run([*command, str(files[0])], check=True, stdout=subprocess.DEVNULL)  # Compiles the kernels.
        short_s, _ = replay(command, tenth, FILES // 10 * 1000)
        long_s, folder_mb = replay(command, folder / "acq", FILES * 1000)
        with (dump := folder / "one-file.bin").open("wb") as joined:
            for file in files:
                joined.write(file.read_bytes())
                file.unlink()
            joined.write(b"DONE")
        _, file_mb = replay(command, dump, FILES * 1000)
        dump.unlink()
        _, events_mb = replay(command, raw := folder / "raw.h5", write_events(raw, tenth / files[0].name))
        raw.unlink()
        command.append(f"--frame-period={lab_files.TPX3_TICK_S * (1 << 17)}")
        _, hits_mb = replay(command, hits := folder / "hits.tpx3", write_hits(hits, np.random.default_rng(0)))
    if max(folder_mb, file_mb, events_mb, hits_mb) > MOST_MEMORY_MB or long_s > MOST_TIME_RATIO * short_s:
        sys.exit(f"Over {MOST_MEMORY_MB} MB, or over {MOST_TIME_RATIO} times as long for ten times the frames.")


if __name__ == "__main__":
    main()
