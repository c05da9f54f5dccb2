"""The dynamic programme, and the four search rules on the same Gaussian random walks.

python bench/search_rules.py [--trials N]
"""

import argparse
import math

import numpy as np

from photonpipe.kernels import F64
from photonpipe.stopping.boundaries import RULES, boundary, fit_rule, simulate
from photonpipe.stopping.optimal import optimal_risk, optimal_threshold

PUBLISHED_SHARPNESS = 1.5, 4.61
# drifts a second, the cost of an error in seconds, and the step in seconds
EQUAL_PAIRS = [([2.0] * 2, 5, 0.01), ([2.0] * 2, 20, 0.01), ([12.0] * 2, 1, 0.002)]
OTHERS = [
    ([12.0] * 2, 2, 0.002),
    ([12.0] * 2, 5, 0.002),
    ([12.0] * 8, 1, 0.002),
    ([12.0] * 8, 5, 0.002),
    ([12.0] * 64, 5, 0.002),
    ([5.0, 1.0], 5, 0.01),
    ([10.0, 1.0], 5, 0.01),
    ([20.0, 1.0], 5, 0.01),
    ([10.0, 1.0] * 4, 10, 0.01),
]


def risks(drifts: F64, error_cost: float, step: float, trials: int) -> F64:
    """(trials, rules) risks, with the thesis's own a-SPRT last. The rules were fitted on other walks."""
    settings = [fit_rule(rule, drifts, error_cost, step) for rule in RULES]
    settings.append(tuple(settings[-1][0]._replace(sharpness=sharpness) for sharpness in PUBLISHED_SHARPNESS))
    uppers = [boundary(upper.sharpness, upper.thresholds) for upper, _ in settings]
    lowers = [boundary(lower.sharpness, -lower.thresholds) for _, lower in settings]
    times, errors = simulate(drifts, error_cost, step, uppers, lowers, trials=trials, seed=1)
    return (times + error_cost * errors).diagonal(axis1=1, axis2=2)


def with_error(values: F64, sign: str = "") -> str:
    return f"{values.mean():{sign}.4f} ± {values.std() / math.sqrt(len(values)):.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200_000, help="for two locations; more locations get fewer")
    trials = parser.parse_args().trials

    print("| Drift | Cost of an error | Step | Threshold, M = 1 | Optimal risk, M = 2 |\n" + "| --- " * 5 + "|")
    optima = {}
    for drifts, cost, step in EQUAL_PAIRS + OTHERS:
        if len(drifts) == 2:
            optima[tuple(drifts), cost] = risk = optimal_risk(drifts, cost, step)
        if (drifts, cost, step) in EQUAL_PAIRS:
            print(f"| {drifts[0]:g} | {cost} | {step} | {optimal_threshold(drifts[0], cost, step):.3f} | {risk:.4f} |")

    print("\nThe risk of a-SPRT, and how much more each other rule has on the same trials.\n")
    print(
        "| M | Drifts | Cost | Optimum | a-SPRT | a-SPRT (1.5, 4.61) | SPRT | SPRT-opt | Hardmax |\n"
        + "| --- " * 9
        + "|"
    )
    for drifts, cost, step in EQUAL_PAIRS + OTHERS:
        sprt, fitted, hardmax, best, published = risks(np.array(drifts), cost, step, 2 * trials // len(drifts)).T
        optimum = optima.get((tuple(drifts), cost))
        cells = [len(drifts), ", ".join(f"{drift:g}" for drift in dict.fromkeys(drifts)), cost]
        cells += [f"{optimum:.4f}" if optimum else "", with_error(best)]
        cells += [with_error(other - best, "+") for other in (published, sprt, fitted, hardmax)]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


if __name__ == "__main__":
    main()
