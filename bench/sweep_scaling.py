"""How much faster two workers sweep than one: `python bench/sweep_scaling.py [--dask]`.

Times are the whole command's, start-up included. A trial run sizes the sweep to just over a minute on one worker.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from photonpipe.sweep.file import load_sweep

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.cluster import Cluster
from support.sweeps import assert_same_points

GRID = "--error", "0.02,0.05", "--ppp-per-frame", "0.00125,0.0025,0.005,0.01", "--vary", "dark_rate_hz=0,3,10,30"


def timed_sweep(out: Path, trials: int, *workers: str) -> float:
    command = [sys.executable, "-m", "photonpipe", "sweep", *GRID, f"--trials={trials}", f"--out={out}", "--overwrite"]
    start_s = time.perf_counter()
    subprocess.run([*command, *workers], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start_s


def trials_for(seconds: float, out: Path) -> int:
    timed_sweep(out, 1, "--workers=1")  # Compiles the kernels, if need be.
    start_up_s, probe_s = timed_sweep(out, 1, "--workers=1"), timed_sweep(out, 1500, "--workers=1")
    return max(1, round(1500 * (seconds - start_up_s) / (probe_s - start_up_s)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dask", action="store_true", help="Use a Dask cluster on loopback.")
    parser.add_argument("--seconds", type=float, default=72, help="How long one worker should take.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        outs = [Path(folder, "one.h5"), Path(folder, "two.h5")]
        trials, times_s = trials_for(options.seconds, outs[0]), []
        for workers, out in enumerate(outs, 1):
            if options.dask:
                with Cluster(Path(tempfile.mkdtemp(dir=folder))) as cluster:
                    cluster.add_workers(workers)
                    times_s.append(timed_sweep(out, trials, f"--scheduler={cluster.address}"))
            else:
                times_s.append(timed_sweep(out, trials, f"--workers={workers}"))
        assert_same_points(*map(load_sweep, outs))
        points = len(load_sweep(outs[0]).points)
    print(
        f"{points} points of {trials:,} trials, {'on Dask' if options.dask else 'locally'}: "
        f"one worker {times_s[0]:.1f} s, "
        f"two {times_s[1]:.1f} s, {times_s[0] / times_s[1]:.2f} times as fast, with identical results."
    )


if __name__ == "__main__":
    main()
