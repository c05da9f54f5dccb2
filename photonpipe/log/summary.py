"""A run in a few figures."""

import math
from collections import Counter
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from ..pipeline.records import Observer, Trial
from .curve import EXPOSURES, Trials, error_interval, judge
from .rows import TRIAL, Columns, pack_trial

SAMPLE_TRIALS = 100_000
LATENCIES = "queue_s", "link_s", "decide_s", "latency_s"
_FOLD_BYTES = 512 * TRIAL.itemsize
_SAMPLED = "truncated", "truth", "label", "confidence", *EXPOSURES, *LATENCIES


class Percentiles(Struct, frozen=True):
    p50_s: float
    p99_s: float
    p999_s: float
    max_s: float


class Summary(Struct, frozen=True, kw_only=True):
    """Truncated trials are in no error, exposure or latency. Whatever is not known is NaN."""

    trials: int
    truncated: int
    labelled: int
    """The trials that count towards the error."""
    errors: int
    forced: int
    gaps: int
    lost_frames: int
    error: float
    error_low: float
    error_high: float
    """Wilson's 95% interval."""
    mean_frames: float
    median_frames: float
    mean_photons: float
    median_photons: float
    mean_exposure_s: float
    median_exposure_s: float
    mean_exposure_ppp: float
    median_exposure_ppp: float
    mean_overshoot: float
    latency: Percentiles

    def lines(self) -> dict[str, str]:
        """What is known, in words."""
        notes = (self.forced, "forced"), (self.truncated, "truncated and counted apart"), (self.gaps, "with a gap")
        lines = {"trials": ", ".join([f"{self.trials:,}", *(f"{count:,} {note}" for count, note in notes if count)])}
        if self.labelled:
            interval = f"95% interval {self.error_low:.2%} to {self.error_high:.2%}"
            lines["error"] = f"{self.error:.2%} ({self.errors:,} of {self.labelled:,}; {interval})"
        if self.trials > self.truncated:
            lines["mean exposure"] = self._exposure("mean")
            lines["median exposure"] = self._exposure("median")
            lines["overshoot"] = f"{self.mean_overshoot:,.1f} frames a trial"
        if not math.isnan(self.latency.max_s):
            times_s = self.latency.p50_s, self.latency.p99_s, self.latency.p999_s, self.latency.max_s
            lines["latency"] = "p50 {}, p99 {}, p99.9 {}, max {}".format(*map(format_time, times_s))
        return lines | {"frames lost": f"{self.lost_frames:,}"}

    def __str__(self) -> str:
        return "\n".join(f"{name:<16} {text}" for name, text in self.lines().items())

    def _exposure(self, kind: str) -> str:
        frames, photons, time_s, ppp = (getattr(self, f"{kind}_{name}") for name in EXPOSURES)
        parts = (ppp, f"{ppp:.3g} PPP"), (time_s, format_time(time_s))
        known = [text for value, text in parts if not math.isnan(value)]
        return ", ".join([*known, f"{frames:,.1f} frames", f"{photons:,.1f} photons"])


def format_time(time_s: float) -> str:
    scale, unit = (1e6, "us") if time_s < 0.9995e-3 else (1e3, "ms") if time_s < 0.9995 else (1, "s")
    return f"{time_s * scale:.3g} {unit}" if time_s < 999 else f"{time_s:,.0f} s"


def percentiles(times_s: NDArray[Any]) -> Percentiles:
    known = times_s[np.isfinite(times_s)]
    return Percentiles(*(np.percentile(known, (50, 99, 99.9, 100)).tolist() if len(known) else [math.nan] * 4))


def summarise(trials: Trials) -> Summary:
    return _summary(Counter(_totals(trials)), trials, -math.inf)


class Tally(Observer):
    """Sums up a run of any length. Past `SAMPLE_TRIALS`, medians and percentiles come from a uniform sample."""

    def __init__(self) -> None:
        self.slowest_s = dict.fromkeys(LATENCIES, -math.inf)
        self._rows = bytearray()
        self._totals: Counter[str] = Counter()
        self._sample = {name: np.empty(SAMPLE_TRIALS, TRIAL[name]) for name in _SAMPLED}
        self._random = np.random.default_rng(0)

    def trial(self, trial: Trial) -> None:
        self._rows += pack_trial(trial)
        if len(self._rows) >= _FOLD_BYTES:
            self._fold()

    def add(self, trials: Trials) -> None:
        ended = ~trials["truncated"]
        number = self._totals["trials"] + np.arange(len(ended))
        slot = np.where(number < SAMPLE_TRIALS, number, self._random.integers(number + 1))
        kept = np.flatnonzero(slot < SAMPLE_TRIALS)
        for name, column in self._sample.items():
            column[slot[kept]] = trials[name][kept]
        self._totals.update(_totals(trials))
        for name, slowest_s in self.slowest_s.items():
            self.slowest_s[name] = float(np.fmax.reduce(trials[name], where=ended, initial=slowest_s))

    def sample(self) -> Columns:
        """Some columns of the sampled trials, less the truncated ones."""
        self._fold()
        ended = np.flatnonzero(~self._sample["truncated"][: self._totals["trials"]])
        return {name: column[ended] for name, column in self._sample.items()}

    def summary(self) -> Summary:
        sample = self.sample()
        return _summary(self._totals, sample, self.slowest_s["latency_s"])

    def _fold(self) -> None:
        rows, self._rows = np.frombuffer(self._rows, TRIAL), bytearray()
        self.add(rows)


def _totals(trials: Trials) -> dict[str, Any]:
    ended = ~trials["truncated"]
    labelled, wrong = judge(trials)
    flags = {"truncated": ~ended, "labelled": labelled, "errors": wrong, "gaps": trials["gap"]}
    return {
        "trials": len(ended),
        "lost_frames": int(trials["lost_frames"].sum()),
        **{name: int(np.count_nonzero(flag)) for name, flag in flags.items()},
        **{name: trials[name].sum(where=ended).item() for name in ("forced", "overshoot", *EXPOSURES)},
    }


def _summary(totals: Counter[str], sample: Trials, slowest_s: float) -> Summary:
    ended, decided = ~sample["truncated"], totals["trials"] - totals["truncated"] or math.nan
    low, high = error_interval(totals["errors"], totals["labelled"])
    latency = percentiles(sample["latency_s"][ended])
    counts = "trials", "truncated", "labelled", "errors", "forced", "gaps", "lost_frames"
    figures: dict[str, Any] = {
        **{name: totals[name] for name in counts},
        **{f"mean_{name}": totals[name] / decided for name in (*EXPOSURES, "overshoot")},
        **{f"median_{name}": float(np.median(sample[name][ended])) if ended.any() else math.nan for name in EXPOSURES},
    }
    return Summary(
        error=totals["errors"] / (totals["labelled"] or math.nan),
        error_low=float(low),
        error_high=float(high),
        latency=Percentiles(latency.p50_s, latency.p99_s, latency.p999_s, float(max(latency.max_s, slowest_s))),
        **figures,
    )
