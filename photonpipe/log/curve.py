"""A run's accuracy against the exposure at which its trials stopped."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..sources.block import UNKNOWN

EXPOSURES = "frames", "photons", "exposure_s", "exposure_ppp"
CURVE = np.dtype(
    [(name, "<i8") for name in ("max_frames", "trials", "labelled", "errors")]
    + [(f"mean_{name}", "<f8") for name in EXPOSURES]
    + [(name, "<f8") for name in ("accuracy", "accuracy_low", "accuracy_high", "cumulative_accuracy")]
)

_Z_95 = 1.959963984540054
_MAX_FRAMES = np.unique(np.floor(2 ** np.arange(0, 62.25, 0.25)).astype(np.int64))


class Trials(Protocol):
    """Columns by name: a dictionary of arrays, or an array of rows."""

    def __getitem__(self, column: str, /) -> NDArray[Any]: ...


def error_interval(errors: ArrayLike, trials: ArrayLike) -> tuple[Any, Any]:
    """Wilson's 95% interval for a share, or NaN where there are no trials."""
    seen, total = np.asarray(errors, float), np.where(np.greater(trials, 0), trials, np.nan)
    centre = (seen + _Z_95**2 / 2) / (total + _Z_95**2)
    reach = _Z_95 * np.sqrt(seen * (total - seen) / total + _Z_95**2 / 4) / (total + _Z_95**2)
    return (centre - reach) * (seen > 0), np.where(seen == total, 1.0, centre + reach)[()]


def judge(trials: Trials) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which trials count towards the error, and which of those are wrong. A truncated trial does not count."""
    labelled = ~trials["truncated"] & (trials["truth"] != UNKNOWN)
    return labelled, labelled & (trials["label"] != trials["truth"])


class Curve:
    """Trials grouped by the frames that they used, four groups to a doubling, in memory that does not grow."""

    def __init__(self) -> None:
        self._sums = np.zeros((3 + len(EXPOSURES), len(_MAX_FRAMES)))

    def add(self, trials: Trials) -> None:
        ended = ~trials["truncated"]
        group = np.searchsorted(_MAX_FRAMES[:-1], trials["frames"][ended])
        for sums, values in zip(self._sums, (ended, *judge(trials), *(trials[x] for x in EXPOSURES)), strict=True):
            sums += np.bincount(group, values[ended], len(sums))

    def rows(self) -> NDArray[np.void]:
        seen = self._sums[0] > 0
        trials, labelled, errors, *exposures = self._sums[:, seen]
        with np.errstate(invalid="ignore"):
            accuracy, cumulative = 1 - errors / labelled, 1 - errors.cumsum() / labelled.cumsum()
        counts = _MAX_FRAMES[seen], trials, labelled, errors
        shares = accuracy, *error_interval(labelled - errors, labelled), cumulative
        return np.asarray(np.rec.fromarrays([*counts, *(total / trials for total in exposures), *shares], dtype=CURVE))
