"""The closed loop between two processes, with the log on: its latency, and whether it holds a frame rate."""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from ..deciding.decider import Decider
from ..log.load import load_run
from ..log.summary import Percentiles, percentiles
from ..pipeline.records import ENDLESS
from ..pipeline.run import run
from ..stream.client import open_stream
from ..stream.spawn import ServerProcess

REFERENCE_RATE_HZ = 100_000


@dataclass(frozen=True)
class LoopFigures:
    rate_hz: float
    trials: int
    lost_frames: int
    overshoot_share: float
    """Frames exposed after a stop, for each frame used."""
    latency: dict[str, Percentiles]
    """By stage, and in all. `end_to_end` counts from when the deciding frame was due, so queueing shows."""

    @property
    def held(self) -> bool:
        most_overshoot = 0.25 if self.rate_hz <= REFERENCE_RATE_HZ else 0.5
        prompt = self.latency["end_to_end"].p99_s < 2e-3
        return self.lost_frames == 0 and self.overshoot_share <= most_overshoot and prompt


def measure_loop(decider: Decider, rate_hz: float, seconds: float) -> LoopFigures:
    """The reference workload's photons a frame, at any frame rate."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "run.h5")
        with ServerProcess("emulator", frame_period_s=1 / rate_hz) as server, open_stream(server.endpoint()) as source:
            decisions = run(source, decider, trials=ENDLESS, out=log)
            next(decisions)
            deadline_s = time.monotonic() + seconds
            while time.monotonic() < deadline_s:
                next(decisions)
            decisions.close()
        trials = load_run(log).trials
    stages = {
        "queue": trials["queue_s"],
        "link": trials["link_s"],
        "decide": trials["decide_s"],
        "from_departure": trials["link_s"] + trials["decide_s"],
        "end_to_end": trials["latency_s"],
    }
    return LoopFigures(
        rate_hz=rate_hz,
        trials=len(trials["frames"]),
        lost_frames=int(trials["lost_frames"].sum()),
        overshoot_share=float(trials["overshoot"].sum() / trials["frames"].sum()),
        latency={stage: percentiles(times_s) for stage, times_s in stages.items()},
    )
