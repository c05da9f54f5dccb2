"""The closed loop for a long time, with the log and the recording on. Every frame and decision is then checked.

python bench/soak.py                                  20 minutes at 100,000 frames a second
python bench/soak.py --rate-hz 50000000 --seconds 10  far more frames than can be taken
"""

import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import typer

import photonpipe
from photonpipe.log.load import Run
from photonpipe.pipeline.records import ENDLESS
from photonpipe.stream.spawn import ServerProcess

SAMPLES = 10


def resident_mb(process: Path = Path("/proc/self")) -> float:
    """Of a process and all that it started. A page that several share counts once."""
    children = (pid for file in process.glob("task/*/children") for pid in file.read_text().split())
    own = next(line for line in (process / "smaps_rollup").read_text().splitlines() if line.startswith("Pss:"))
    return int(own.split()[1]) / 1000 + sum(resident_mb(Path("/proc", pid)) for pid in children)


def soak(model: str, rate_hz: float, seconds: float, log: Path, recording: Path | None) -> list[float]:
    """Gives the memory of all processes together at even intervals."""
    memory_mb = []
    with ServerProcess("emulator", frame_period_s=1 / rate_hz) as server, photonpipe.open(server.endpoint()) as source:
        decisions = photonpipe.run(source, model, trials=ENDLESS, out=log, record=recording)
        next(decisions)
        start_s = time.monotonic()
        for sample in range(1, SAMPLES + 1):
            while time.monotonic() < start_s + seconds * sample / SAMPLES:
                next(decisions)
            memory_mb.append(resident_mb())
        decisions.close()
    return memory_mb


def check_account(run: Run) -> None:
    trials, sent = run.trials, run.account["source"].sent
    for stage, account in run.account.items():
        print(f"{stage:<16} {account}")
        assert account.used + account.discarded + account.lost == account.sent == sent
    exposed = trials["frames"] + trials["overshoot"] + trials["lost_frames"]
    assert np.array_equal(np.diff(trials["first_frame"], append=sent), exposed)


def check_replay(run: Run, recording: Path, model: str) -> None:
    columns = [run.trials[name] for name in ("label", "frames", "photons", "confidence")]
    with photonpipe.open(recording) as source:
        replayed = islice(photonpipe.run(source, model), len(run))
        for decision, *logged in zip(replayed, *columns, strict=True):
            label = -1 if decision.label is None else decision.label
            assert [label, decision.frames, decision.photons, decision.confidence] == logged
    print(f"The replay repeats all {len(run):,} decisions.")


def main(model: str = "mnist", rate_hz: float = 100_000, seconds: float = 1200, record: bool = True) -> None:
    with tempfile.TemporaryDirectory() as folder:
        log, recording = Path(folder, "run.h5"), Path(folder, "raw.h5") if record else None
        memory_mb = soak(model, rate_hz, seconds, log, recording)
        run = photonpipe.load_run(log)
        print(run.summary, f"{'memory, MB':<16} {' '.join(f'{mb:.0f}' for mb in memory_mb)}", sep="\n")
        check_account(run)
        if recording is not None:
            check_replay(run, recording, model)


if __name__ == "__main__":
    typer.run(main)
