"""The shipped models' accuracy and error guarantee, on test sets that shaped nothing.

python bench/promise.py --mnist MNIST_FOLDER --cifar10 cifar10.npz
"""

import argparse
from pathlib import Path

from accuracy import CURVE_TRIALS, curve, decide, light_for

from photonpipe import Classifier

CONDITIONS = {
    "0.0025 PPP a frame, dark share 3%": {},
    "0.0005 PPP a frame": {"ppp_per_frame": 0.0005},
    "0.05 PPP a frame": {"ppp_per_frame": 0.05},
    "Dark share 1%": {"dark_share": 0.01},
    "Dark share 10%": {"dark_share": 0.1},
    "5% of the pixels masked": {"dead_share": 0.05},
    "Saturating: 1 PPP a binary frame": {"ppp_per_frame": 1.0},
}
COUNTING = {"ppp_per_frame": 0.2, "bit_depth": 8}


def promises(model: str, errors: tuple[float, ...], data: Path) -> None:
    """A star marks an error that is significantly above the promise."""
    print(f"\n| `{model}` | {' | '.join(f'--error {error}' for error in errors)} |\n|{' --- |' * (len(errors) + 1)}")
    classifiers = {error: Classifier(model, error=error) for error in errors}
    for name, sensor in CONDITIONS.items():
        results = {error: decide(classifier, data, **sensor) for error, classifier in classifiers.items()}
        cells = [f"{result}{' *' * result.exceeds(error)}" for error, result in results.items()]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    for scene, name in ("dark", "Dark counts alone"), ("flat", "A flat field"):
        cells = [f"{1 - decide(classifier, scene, 1000).error:.1%} nothing" for classifier in classifiers.values()]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def mnist(data: Path) -> None:
    errors = 0.007, 0.008, 0.009, 0.01, 0.013
    print("mnist:", light_for(0.01, curve("mnist", data, errors, trials=CURVE_TRIALS)))
    promises("mnist", (0.01, 0.02, 0.05), data)
    promises("mnist-fast", (0.02, 0.05), data)


def cifar10(data: Path) -> None:
    fixed = decide(Classifier("cifar10", exposure_frames=10), data, ppp_per_frame=22.0, bit_depth=8)
    print(f"\n| `cifar10` | Result |\n| --- | --- |\n| A fixed exposure | {fixed} |", flush=True)
    for error in 0.19, 0.2:
        classifier = Classifier("cifar10", error=error)
        result = decide(classifier, data, **COUNTING)
        print(f"| --error {error} | {result} (median {result.median_ppp:.3g}) |", flush=True)
    print(f"| A flat field | {1 - decide(classifier, 'flat', 1000, **COUNTING).error:.1%} nothing |")


def other(model: Path, data: Path) -> None:
    """A model of your own at its default error rate, against the fixed exposures around its light."""
    classifier = Classifier(model)
    result = decide(classifier, data)
    print(f"{classifier}: {result} (median {result.median_ppp:.3g})")
    fixed = [
        decide(Classifier(model, exposure_frames=4), data, ppp_per_frame=times * result.mean_ppp / 4, bit_depth=8)
        for times in (1, 1.5, 2, 3, 4, 6, 10)
    ]
    print("Fixed exposures:", ", ".join(map(str, fixed)), "\nA fixed exposure has", light_for(result.error, fixed))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", type=Path)
    parser.add_argument("--cifar10", type=Path)
    parser.add_argument("--other", type=Path, nargs=2, metavar=("MODEL", "DATA"))
    arguments = parser.parse_args()
    if arguments.mnist:
        mnist(arguments.mnist)
    if arguments.cifar10:
        cifar10(arguments.cifar10)
    if arguments.other:
        other(*arguments.other)
