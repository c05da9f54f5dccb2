"""The whole loop from Python, from the command line and over ZeroMQ, and how long each takes to start."""

import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from measure import Row, best_time

import photonpipe
from photonpipe.benchmark.dense import DenseBaseline
from photonpipe.sources.source import Source
from photonpipe.stream.spawn import ServerProcess

TRIALS = 5000
COMMAND = Path(sys.executable).with_name("photonpipe")
DENSE = "dense ONNX Runtime, given its frames"


def run_command(*arguments: object) -> None:
    subprocess.run([COMMAND, *map(str, arguments)], check=True, capture_output=True)


def frame_time(source: Source, classifier: photonpipe.Classifier, log: Path) -> float:
    """From the first decision to the last, for each frame used."""
    decisions = photonpipe.run(source, classifier, trials=TRIALS, out=log, overwrite=True)
    next(decisions)
    start_s = time.perf_counter()
    frames = sum(next(decisions).frames for _ in range(TRIALS - 1))
    time_s = time.perf_counter() - start_s
    deque(decisions)
    return time_s / frames


def loop_rows(model: str, log: Path) -> Iterator[Row]:
    classifier, baseline, frames = photonpipe.Classifier(model), DenseBaseline(), np.zeros((2000, 28, 28), bool)
    dense_s, feature = best_time(lambda: baseline.push(frames)) / len(frames), f"`{model}`, unpaced emulator and log"
    with photonpipe.open("emulator") as source:
        yield Row(f"{feature}, `photonpipe.run`", "frame", frame_time(source, classifier, log), DENSE, dense_s)
    with ServerProcess("emulator", paced=False) as server, photonpipe.open(server.endpoint()) as source:
        yield Row(f"{feature}, over ZeroMQ", "frame", frame_time(source, classifier, log), DENSE, dense_s)

    def attach(trials: int) -> float:
        options = f"--model={model}", f"--trials={trials}", f"--out={log}", "--overwrite"
        return best_time(lambda: run_command("attach", "emulator", *options), 1)

    short_s, long_s = attach(TRIALS), attach(10 * TRIALS)
    used = photonpipe.load_run(log).trials["frames"].sum()
    yield Row(f"{feature}, `attach` of {10 * TRIALS:,} trials", "frame", long_s / used, DENSE, dense_s)
    yield Row(f"{feature}, the same", "trial", long_s / (10 * TRIALS), "a tenth of the trials", short_s / TRIALS)


def first_decision_time(**environment: str) -> float:
    start_s = time.perf_counter()
    with subprocess.Popen([COMMAND, "demo"], stdout=subprocess.PIPE, env=os.environ | environment) as demo:
        next(line for line in demo.stdout or () if line.startswith(b"trial 0"))
        time_s = time.perf_counter() - start_s
        demo.communicate()
    return time_s


def start_rows(folder: str) -> Iterator[Row]:
    def python(script: str) -> float:
        return best_time(lambda: subprocess.run([sys.executable, "-c", script], check=True))

    slowest_s = max(best_time(lambda name=name: run_command(name, "--help")) for name in ("attach", "sweep", "train"))
    yield Row("`--help`", "start", slowest_s, "importing typer", python("import typer"))
    peer, peer_s = "importing numba, onnx and ONNX Runtime", python("import numba, onnx, onnxruntime")
    yield Row("`demo` to its first decision", "start", min(first_decision_time() for _ in range(3)), peer, peer_s)
    yield Row("The same, the very first time", "start", first_decision_time(NUMBA_CACHE_DIR=folder), peer, peer_s)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for model in "mnist-fast", "mnist":
            yield from loop_rows(model, Path(folder, "run.h5"))
        yield from start_rows(folder)
