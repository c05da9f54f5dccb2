"""What `photonpipe bench` measures, and how it reads."""

from collections.abc import Callable
from dataclasses import dataclass

from ..deciding.classifier import Classifier
from ..log.summary import Percentiles, format_time, percentiles
from ..sources.registry import open as open_source
from .closed_loop import REFERENCE_RATE_HZ, LoopFigures, measure_loop
from .cost import BLOCK_FRAMES, Cost, dense_trials, measure_cost
from .hop import measure_hops

LATENCY_RATE_HZ = 10_000
_RATES_HZ = 10_000, 20_000, 50_000, 100_000, 200_000, 500_000, 1_000_000, 2_000_000, 5_000_000


@dataclass(frozen=True)
class Figures:
    model: str
    cost: Cost
    bare_hop: Percentiles
    latency: LoopFigures
    rates: list[LoopFigures]
    highest_held_hz: float | None

    def __str__(self) -> str:
        cost = self.cost
        costs_s = {f"push, blocks of {BLOCK_FRAMES}": cost.blocks_s, "push, single frames": cost.single_frames_s}
        lines = [f"{self.model}: cost of a frame", f"  {'dense ONNX Runtime':<22}{format_time(cost.dense_s):>10}"]
        lines += [
            f"  {name:<22}{format_time(s):>10}   1/{cost.dense_s / s:.0f} of dense" for name, s in costs_s.items()
        ]
        lines += ["", f"Latency at {LATENCY_RATE_HZ:,} frames a second, over {self.latency.trials:,} decisions"]
        lines += [" " * 24 + "".join(f"{name:>10}" for name in ("p50", "p99", "p99.9", "max"))]
        for stage, times in (self.latency.latency | {"bare pyzmq hop": self.bare_hop}).items():
            times_s = times.p50_s, times.p99_s, times.p999_s, times.max_s
            lines += [f"  {stage.replace('_', ' '):<22}" + "".join(f"{format_time(s):>10}" for s in times_s)]
        hops = self.latency.latency["from_departure"].p50_s / self.bare_hop.p50_s
        lines += [f"  From departure, the median is {hops:.1f} bare hops.", ""]
        lines += [f"{'Frames a second':<24}{'lost':>10}{'overshoot':>10}{'p99':>10}"]
        for loop in self.rates:
            p99 = format_time(loop.latency["end_to_end"].p99_s)
            verdict = "held" if loop.held else "not held"
            lines += [f"  {loop.rate_hz:<22,}{loop.lost_frames:>10,}{loop.overshoot_share:>10.0%}{p99:>10}   {verdict}"]
        highest = "none of these" if self.highest_held_hz is None else f"{self.highest_held_hz:,} frames a second"
        return "\n".join([*lines, f"  The highest held is {highest}."])


def run_suite(model: str, seconds: float, announce: Callable[[str], None]) -> Figures:
    classifier = Classifier(model)
    announce("cost of a frame")
    with open_source("emulator") as source:
        cost = measure_cost(classifier, dense_trials(source, classifier, min(500, int(100 * seconds) + 1)))
    announce("bare hop")
    bare_hop = percentiles(measure_hops(LATENCY_RATE_HZ, seconds))
    announce("latency")
    latency = measure_loop(classifier, LATENCY_RATE_HZ, seconds)

    # From the reference rate, go up while rates are held, or else down until one is.
    rates: list[LoopFigures] = []
    index = _RATES_HZ.index(REFERENCE_RATE_HZ)
    while 0 <= index < len(_RATES_HZ) and (not rates or rates[-1].held == rates[0].held):
        announce(f"{_RATES_HZ[index]:,} frames a second")
        rates.append(measure_loop(classifier, _RATES_HZ[index], seconds))
        index += 1 if rates[0].held else -1
    highest = max((loop.rate_hz for loop in rates if loop.held), default=None)
    return Figures(model, cost, bare_hop, latency, rates, highest)
