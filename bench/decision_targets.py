"""The statistical promises of templates, watchers and active sensing, measured on the emulator.

python bench/decision_targets.py [wald] [onset] [dose] [digits] [--mnist FOLDER]
"""

import argparse
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import binom, poisson

import photonpipe
from photonpipe.deciding.decider import Decider
from photonpipe.evidence.onset import onset_posterior
from photonpipe.firmware_sim.source import Emulator
from photonpipe.kernels import F64, Bools
from photonpipe.pipeline.records import Observer, Setup, Trial

WALD_TRIALS = 100_000
DOSE_TRIALS = 2048
GATE_DELAY_FRAMES = 10
BACKGROUND = 0.03 * 0.0025


class Rows(Observer):
    """Keeps the trials, and asks for a fixed mask before each."""

    def __init__(self, mask: Bools | None = None) -> None:
        self.trials: list[Trial] = []
        self._mask = mask

    def start(self, setup: Setup) -> None:
        self._decider = setup.decider
        self._ask()

    def trial(self, trial: Trial) -> None:
        self.trials.append(trial)
        self._ask()

    def _ask(self) -> None:
        if self._mask is not None:
            self._decider.wanted_gate = self._mask


def emulate(decider: Decider, trials: int | None, mask: Bools | None = None, **options: Any) -> dict[str, Any]:
    rows = Rows(mask)
    with photonpipe.open("emulator", seed=1, **options) as source:
        for _ in photonpipe.run(source, decider, trials=trials, observers=[rows]):
            pass
    return {name: np.array([getattr(row, name) for row in rows.trials]) for name in Trial.__struct_fields__}


def table(*titles: str) -> None:
    print()
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def spot(size: int, width: float) -> F64:
    y, x = np.mgrid[:size, :size] - (size - 1) / 2
    return np.exp(-(x**2 + y**2) / (2 * width**2))


def best_fixed_frames(rates: F64, error: float, *, binary: bool) -> float:
    """The exposure at which the likelihood ratio test of fixed length has this error, by the mean posterior error."""
    flat = rates.reshape(2, -1)
    weights = np.diff(np.log(np.expm1(flat) if binary else flat), axis=0)[0]

    def excess(length: float) -> float:
        frames, random, shape = round(length), np.random.default_rng(0), (200_000, flat.shape[1])
        counts = [
            random.binomial(frames, -np.expm1(-r), shape) if binary else random.poisson(frames * r, shape) for r in flat
        ]
        return float(
            expit(-np.abs(np.concatenate(counts) @ weights - frames * np.diff(flat.sum(axis=1)))).mean() - error
        )

    return float(brentq(excess, 1, 2000, xtol=0.5))


def wald() -> None:
    table(
        "Templates", "Frames", "Error asked", "Errors by class", "Wald's bound", "Least p", "Mean frames", "Best fixed"
    )
    ion = 0.002 + np.array([0.002, 0.02])[:, None, None] * spot(4, 1)
    dyes = np.array([[[0.03, 0.02]], [[0.02, 0.03]]]).repeat(4, axis=1)
    for name, rates, binary, error in [
        ("dark or bright ion", ion, True, 0.001),
        ("dark or bright ion", ion, True, 0.01),
        ("two dyes", dyes, False, 0.001),
        ("two dyes, 20 times brighter", 20 * dyes, True, 0.001),
    ]:
        classifier = photonpipe.Classifier.from_templates(rates, error=error)
        trials = emulate(classifier, WALD_TRIALS, rates=rates, bit_depth=1 if binary else 4)
        errors = np.bincount(trials["truth"], trials["label"] != trials["truth"]).astype(int)
        bound, each = error / (1 - error), WALD_TRIALS // 2
        mean, fixed = trials["frames"].mean(), best_fixed_frames(rates, error, binary=binary)
        chance = binom.sf(errors - 1, each, bound).min()
        cells = f"{errors[0]}, {errors[1]}", f"{bound * each:.0f}", f"{chance:.2f}", f"{mean:.1f} ({mean / fixed:.2f})"
        row(name, "binary" if binary else "counts", error, *cells, f"{fixed:.0f}")


def primer() -> None:
    """Ma's case 5: a stimulus steps from -1 to 1 in unit noise, so a measurement's log ratio is twice itself."""
    measured = np.array([-0.46, 0.83, -3.26, -0.14, -0.68, -2.31, 0.57, 1.34, 4.58, 3.77])
    posterior = onset_posterior(2 * measured[:, None], np.zeros(1), 10)
    changes = np.arange(200_000) % 10
    series = np.where(np.arange(10) >= changes[:, None], 1, -1) + np.random.default_rng(1).normal(
        size=(len(changes), 10)
    )
    right = np.mean([onset_posterior(2 * x[:, None], np.zeros(1), 10).argmax() for x in series] == changes)
    print(f"\nThe primer's posterior peaks at step {posterior.argmax() + 1} with {posterior.max():.3f}.", end=" ")
    print(f"Its estimate is right {right:.3f} of the time.")


def watchers(rate: float, mnist: str | None = None) -> Iterator[tuple[str, photonpipe.Watcher, dict[str, Any]]]:
    """Each with what the emulator must show it."""
    images = np.array([spot(28, 3), np.roll(spot(28, 3), 3, axis=1)])
    templates = photonpipe.Classifier.from_templates(BACKGROUND + 0.97 * 0.0025 * images)
    for name, classifier, scenes in [
        ("templates", templates, {"scenes": images, "labels": np.arange(2)}),
        ("mnist-fast", photonpipe.Classifier("mnist-fast"), {"scenes": mnist}),
        ("mnist", photonpipe.Classifier("mnist"), {"scenes": mnist}),
    ]:
        yield name, photonpipe.Watcher(classifier, background=BACKGROUND, false_alarms_per_frame=rate), scenes


def onset(mnist: str | None) -> None:
    primer()
    frames = 20_000_000
    table("Watcher", "False alarms asked a frame", f"Allowed in {frames:,} frames", "Seen", "p")
    for rate in 1e-4, 1e-5:
        for name, watcher, _ in list(watchers(rate))[:2]:
            black = np.zeros((1, 28, 28))
            seen = len(emulate(watcher, None, scenes=black, trigger="none", trial_frames=frames)["label"])
            row(name, f"{rate:g}", f"{rate * frames:.0f}", seen, f"{poisson.sf(seen - 1, rate * frames):.2f}")
    scenes, period = 2000, 4000
    table(
        "Watcher",
        f"Reports of {scenes:,} scenes",
        "Wrong",
        "Cut short",
        "Onset in its interval",
        "Median miss",
        "Mean frames",
    )
    for name, watcher, shown in watchers(1e-7, mnist):
        timing = {"blank_frames": period // 2, "blank_jitter_frames": 0, "trial_frames": scenes * period + 1000}
        trials = emulate(watcher, None, trigger="none", **timing, **shown)
        true = trials["onset_frame"] // period * period + period // 2
        covered = (trials["onset_earliest"] <= true) & (true <= trials["onset_latest"])
        wrong = (trials["label"] != trials["truth"])[~trials["truncated"]]
        cells = f"{wrong.mean():.1%}", trials["truncated"].sum(), f"{covered.mean():.1%}"
        miss = np.median(np.abs(trials["onset_frame"] - true))
        row(name, len(true), *cells, f"{miss:g} frames", f"{trials['frames'].mean():.0f}")


def side_by_side(tiles: NDArray[Any], holds: NDArray[Any], side: int) -> NDArray[Any]:
    """Scenes whose locations show the tiles that `holds` names."""
    scenes = tiles[holds.reshape(-1, side, side)].transpose(0, 1, 3, 2, 4)
    return scenes.reshape(-1, side * tiles.shape[1], side * tiles.shape[2])


def search_scenes(tiles: F64, side: int) -> dict[str, Any]:
    """Each location's target once, and as many scenes without one."""
    holds = np.zeros((side**2, 2, side**2), int)
    holds[:, 1] = np.eye(side**2)
    return {"rates": side_by_side(tiles, holds, side), "labels": np.arange(2 * side**2) % 2}


def dose_rows(name: str, tests: dict[str, tuple[Decider, Bools | None]], trials: int, scenes: dict[str, Any]) -> None:
    """Of the masks, only the one with the least dose is shown."""
    results = {}
    for light, (decider, mask) in tests.items():
        results[light] = emulate(decider, trials, mask, gate_delay_frames=GATE_DELAY_FRAMES, **scenes)
    best = min((light for light in results if "mask" in light), key=lambda light: results[light]["dose"].mean())
    flood = results["flood"]["dose"].mean()
    for light in "flood", best, "active":
        dose, wrong = results[light]["dose"], (results[light]["label"] != results[light]["truth"]).sum()
        share = f"{dose.mean() / flood:.3f} ± {dose.std() / flood / np.sqrt(trials):.3f}"
        row(
            name,
            light,
            f"{wrong} of {trials:,}",
            f"{results[light]['frames'].mean():.0f}",
            f"{dose.mean():,.0f}",
            share,
        )


def masks(tiles: F64, side: int) -> dict[str, Bools]:
    """Flood, and each location's most telling pixels."""
    ranks = np.argsort(np.argsort(-np.abs(np.diff(np.sqrt(tiles), axis=0)).ravel())).reshape(tiles.shape[1:])
    sizes = {"flood": ranks.size} | {f"mask, {size} of {ranks.size} pixels": size for size in (1, 2, 4, 8, 12)}
    return {light: np.tile(ranks < size, (side, side)).ravel() for light, size in sizes.items()}


def dose() -> None:
    table("Task", "Light", "Errors", "Mean frames", "Mean dose", "Of flood")
    even = np.array([0.01, 0.015])[:, None, None] * np.ones((4, 4))
    bead = 0.01 + np.array([0, 0.02])[:, None, None] * spot(4, 0.8)
    for name, tiles, side in ("even target", even, 4), ("even target", even, 16), ("spot", bead, 8):
        flood, active = (photonpipe.Search(tiles, target=1, grid=(side, side), active=on) for on in (False, True))
        tests = {light: (flood, mask) for light, mask in masks(tiles, side).items()} | {"active": (active, None)}
        dose_rows(f"{name} among {side**2}", tests, DOSE_TRIALS, search_scenes(tiles, side))
    flood, active = (photonpipe.Classifier.from_templates(bead, active=on) for on in (False, True))
    tests = {light: (flood, mask) for light, mask in masks(bead, 1).items()} | {"active": (active, None)}
    dose_rows("spot or none", tests, DOSE_TRIALS, {"rates": bead})


def digits(mnist: str | None, trials: int = 2000, side: int = 3) -> None:
    """A network as the evidence of a search for a 7, which half the scenes hold among other digits."""
    with photonpipe.open("emulator", scenes=mnist) as source:
        assert isinstance(source, Emulator)
        images, truths = source.script.pictures.levels[..., 0], source.script.pictures.labels.truths
    random, present = np.random.default_rng(1), np.arange(trials) % 2
    holds = random.choice(np.flatnonzero(truths != 7), (trials, side**2))
    holds[1::2, 0] = random.choice(np.flatnonzero(truths == 7), trials // 2)
    scenes = side_by_side(images, random.permuted(holds, axis=1), side)
    table("Model", "Light", "Error asked", "Errors", "Forced", "Mean frames", "Mean dose")
    for model in "mnist-fast", "mnist":
        for active in False, True:
            search = photonpipe.Search(model, target=7, grid=(side, side), active=active)
            flood = None if active else np.ones(scenes[0].size, bool)
            found = emulate(search, trials, flood, scenes=scenes, labels=present, gate_delay_frames=GATE_DELAY_FRAMES)
            cells = f"{(found['label'] != present).sum()} of {trials:,}", found["forced"].sum()
            means = f"{found['frames'].mean():.0f}", f"{found['dose'].mean():,.0f}"
            row(model, "active" if active else "flood", search.goal.error, *cells, *means)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*")
    parser.add_argument("--mnist", metavar="FOLDER", help="MNIST's IDX files, in place of the 500 digits that ship")
    given = parser.parse_args()
    studies = {"wald": wald, "onset": partial(onset, given.mnist), "dose": dose, "digits": partial(digits, given.mnist)}
    for study in given.studies or studies:
        studies[study]()
