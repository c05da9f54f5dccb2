"""Peak memory and time of `photonpipe replay` on a 4 GB recording, and on a tenth of it.

Run as `python bench/large_file.py`. It needs 4.5 GB in the temporary folder, and fails past either limit.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from speed_readers import FRAME_BYTES, frames_used, write_search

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
    print(f"{path.name:<12} {frames * FRAME_BYTES / 1e9:4.2f} GB {frames:>8,} frames {time_s:5.1f} s {peak_mb:4.0f} MB")
    return time_s, peak_mb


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
    if max(folder_mb, file_mb) > MOST_MEMORY_MB or long_s > MOST_TIME_RATIO * short_s:
        sys.exit(f"Over {MOST_MEMORY_MB} MB, or over {MOST_TIME_RATIO} times as long for ten times the frames.")


if __name__ == "__main__":
    main()
