"""What the speed benchmarks share: a row of the table, and one way to time."""

from dataclasses import dataclass

from photonpipe.benchmark.cost import best_time as best_time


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
