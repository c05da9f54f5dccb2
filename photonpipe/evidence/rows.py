"""The step that all evidence starts with: a photon adds its input's row of weights to a vector of sums."""

from typing import NamedTuple

import numpy as np

from ..kernels import F32, F64, U32, aligned, lean_kernel


class Rows(NamedTuple):
    """A sparse matrix whose rows are made of runs of neighbouring columns, which may share their weights.

    Input `i` owns `runs[starts[i]:starts[i + 1]]`. A run is (its first sum, its first weight, its length).
    """

    starts: U32
    runs: U32
    weights: F32


def banded_rows(weights: F32 | F64, first_sums: U32 | int = 0) -> Rows:
    """One run an input: row `i` of the (inputs, width) weights goes to the sums from `first_sums[i]` on."""
    inputs, width = weights.shape
    runs = np.empty((inputs, 3), np.uint32)
    runs[:, 0], runs[:, 1], runs[:, 2] = first_sums, np.arange(inputs) * width, width
    return Rows(np.arange(inputs + 1, dtype=np.uint32), runs, aligned(weights.astype(np.float32).ravel()))


@lean_kernel
def add_row(rows: Rows, index: int, amount: float, sums: F64) -> None:
    """sums += amount * row[index]. The sums are doubles, so that a million frames leave no drift."""
    for run in range(rows.starts[index], rows.starts[index + 1]):
        # Unsigned indices spare numba its test for negative ones, which would keep the loop from vectorising.
        first_sum, first_weight = np.uint64(rows.runs[run, 0]), np.uint64(rows.runs[run, 1])
        for column in range(np.uint64(rows.runs[run, 2])):
            sums[first_sum + column] += amount * rows.weights[first_weight + column]
