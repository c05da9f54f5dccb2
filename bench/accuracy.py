"""What the accuracy studies share: a test set on the emulated sensor, decided by the real Classifier."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.stats import binom

import photonpipe
from photonpipe.inputs.scenes import Scenes, load_scenes
from photonpipe.training.thresholds import exposure_for

REFERENCE_PPP = 0.0025
CURVE_TRIALS = 50_000
"""Each test digit five times. With one pass, shot noise alone moves the light for 1% by some 5%."""


@dataclass(frozen=True)
class Result:
    """Every decision counts, forced ones and "nothing there" too."""

    trials: int
    errors: int
    mean_ppp: float
    median_ppp: float

    @property
    def error(self) -> float:
        return self.errors / self.trials

    def exceeds(self, error: float) -> bool:
        """Whether the measured error is significantly above `error`, at the 5% level."""
        return bool(binom.sf(self.errors - 1, self.trials, error) < 0.05)

    def __str__(self) -> str:
        return f"{self.error:.2%} at {self.mean_ppp:.3g} PPP"


@functools.cache
def test_set(path: Path) -> Scenes:
    return load_scenes(path, "test")


def decide(classifier: photonpipe.Classifier, scenes: Path | str, trials: int = 10_000, **sensor: Any) -> Result:
    """`scenes` is a data set, or "dark" or "flat". The other options go to the emulator."""
    sensor = {"ppp_per_frame": REFERENCE_PPP, "seed": 1} | sensor
    height, width, channels = classifier.input_shape
    if isinstance(scenes, Path):
        shown, truths = test_set(scenes).images, np.resize(test_set(scenes).labels, trials).tolist()
    else:
        shown, truths = np.full((1, height, width, channels), 255 * (scenes == "flat"), np.uint8), [None] * trials
    with photonpipe.open("emulator", scenes=shown, **sensor) as source:
        decisions = list(photonpipe.run(source, classifier, trials=len(truths)))
    errors = sum(decision.label != truth for decision, truth in zip(decisions, truths, strict=True))
    ppp = sensor["ppp_per_frame"] * np.array([decision.frames for decision in decisions])
    return Result(len(truths), errors, float(ppp.mean()), float(np.median(ppp)))


def curve(model: str | Path, scenes: Path, errors: tuple[float, ...], **options: Any) -> list[Result]:
    """The test set under the model's thresholds that came nearest to these errors on its held-out examples."""
    classifier = photonpipe.Classifier(model)
    family = classifier.model.metadata.family
    members = dict.fromkeys(min(family, key=lambda member: abs(member.error - error)) for error in errors)
    results = []
    for member in members:
        classifier.retune(member)
        results.append(decide(classifier, scenes, **options))
    return results


def light_for(error: float, results: list[Result]) -> str:
    """The light at which the curve crosses `error`."""
    errors = [result.error for result in results]
    mean = exposure_for(error, [result.mean_ppp for result in results], errors)
    median = exposure_for(error, [result.median_ppp for result in results], errors)
    return f"{error:.1%} error at a mean of {mean:.3g} PPP (median {median:.3g})"
