"""What the speed benchmarks share: a row of the table, and one way to time."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One feature beside its baseline. Both times are for one `unit` of work, and come from the same run."""

    feature: str
    unit: str
    ours_s: float
    baseline: str
    baseline_s: float

    @property
    def speedup(self) -> float:
        return self.baseline_s / self.ours_s


def best_time(work: Callable[[], object], repeats: int = 3) -> float:
    """The shortest of a few runs, after one that compiles kernels and fills caches."""
    work()
    times_s = []
    for _ in range(repeats):
        start_s = time.perf_counter()
        work()
        times_s.append(time.perf_counter() - start_s)
    return min(times_s)
