"""Reference pictures of the classes, in photons a frame, and the mixtures that an unknown brightness makes of them."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..kernels import F64, I64, Bools
from ..sources.block import Shape

MAX_TEMPLATES = 4096
MAX_RATES = 1 << 27
"""The most templates x pixels, with each step of brightness counted as a template."""
INDISTINCT_NATS = 1e-9
"""Templates that part more slowly than this, a frame, are taken to be the same."""
_MIN_RATE, _MAX_RATE = 1e-30, 65_535
_STEPS_A_DECADE = 12


@dataclass(frozen=True)
class Templates:
    rates: F64
    """(templates, H, W, C) expected photons a frame, in the order of their classes."""
    classes: I64
    log_weights: F64
    """The log of each template's share of its class."""
    labels: tuple[str, ...]
    estimated: bool = False
    """The rates were counted from recordings, so they carry noise of their own."""
    brightness: tuple[float, float] | None = None
    """The range of the factor by which the scene may outshine the rates, until `as_seen` has worked it in."""
    has_dark_counts: bool = False
    """A dark rate was added, so a calibration's must not be."""

    @property
    def input_shape(self) -> Shape:
        return self.rates.shape[1], self.rates.shape[2], self.rates.shape[3]

    @property
    def class_starts(self) -> I64:
        return np.searchsorted(self.classes, np.arange(len(self.labels) + 1))

    @property
    def by_input(self) -> F64:
        """(inputs, templates), with the inputs in the pixel map's order."""
        return self.rates.transpose(3, 1, 2, 0).reshape(-1, len(self.rates))

    def at_brightness(self, factors: Sequence[float | str] | None) -> "Templates":
        try:
            low, high = map(float, () if factors is None else factors)
        except (TypeError, ValueError):
            low = high = math.nan
        if factors is not None and not 1e-12 <= low < high <= 1e12:
            raise InputError(f"the brightness is two factors, LOW,HIGH, with 0 < LOW < HIGH, not {factors}.")
        return self if factors is None else replace(self, brightness=(low, high))

    def describe(self) -> dict[str, Any]:
        digest = hashlib.sha256(self.rates.tobytes() + self.classes.tobytes() + self.log_weights.tobytes())
        return {"templates": len(self.rates), "templates_sha256": digest.hexdigest(), "estimated": self.estimated}


TemplatesLike = Templates | Mapping[str, ArrayLike] | ArrayLike


def as_rates(values: ArrayLike, name: str) -> F64:
    try:
        array = np.ma.filled(np.ma.asarray(values).astype(np.float64, casting="same_kind"), np.nan)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of numbers, with none missing and all of one shape.") from None
    if np.isnan(array).any():
        raise InputError(f"{name} must have no missing value (NaN). Fill each in, or mask its pixel by a calibration.")
    if array.size == 0 or array.min() < 0 or array.max() > _MAX_RATE:
        found = f"{array.min():g} to {array.max():g}" if array.size else "nothing"
        raise InputError(f"{name} must lie between 0 and {_MAX_RATE:,}, and there is {found}.")
    return np.asarray(array)


def make_templates(rates: TemplatesLike, labels: Sequence[str] | None = None) -> Templates:
    """From (templates, H, W[, C]), where templates with the same label form one class, or from a dict by label."""
    if isinstance(rates, Templates):
        return rates
    if isinstance(rates, Mapping):
        stacks = {label: as_rates(stack, f"the rates of {label}") for label, stack in rates.items()}
        pairs = [(label, one) for label, stack in stacks.items() for one in (stack if stack.ndim > 2 else [stack])]
        labels, rates = [label for label, _ in pairs], [one for _, one in pairs]
    array = as_rates(rates, "the templates' rates")
    if array.ndim not in (3, 4):
        raise InputError(f"templates have the shape (classes, H, W) or (classes, H, W, C), not {array.shape}.")
    names = [str(label) for label in (range(len(array)) if labels is None else labels)]
    if len(names) != len(array):
        raise InputError(f"{len(array)} templates need one label each, not {len(names)} labels.")
    check_size(len(array), array[0].size)
    indices = {name: index for index, name in enumerate(dict.fromkeys(names))}
    classes = np.array([indices[name] for name in names], np.int64)
    order = np.argsort(classes, kind="stable")
    weights = 1 / np.bincount(classes)[classes[order]]
    return Templates(array.reshape(*array.shape[:3], -1)[order], classes[order], np.log(weights), tuple(indices))


def check_size(templates: int, pixels: int) -> None:
    if templates > MAX_TEMPLATES or templates * pixels > MAX_RATES:
        raise InputError(
            f"{templates:,} templates of {pixels:,} pixels are past the limit of {MAX_TEMPLATES:,} templates and "
            f"{MAX_RATES:,} rates. Use fewer, a smaller region or a narrower range of brightness."
        )


def as_seen(templates: Templates, dark_rate: float) -> Templates:
    """The templates at each brightness, with the dark counts added."""
    if templates.brightness is not None:
        templates = _over_brightness(templates, *templates.brightness)
    rates = as_rates(templates.rates + as_rates(dark_rate, "the dark rate"), "the templates' rates")
    lit = rates >= _MIN_RATE
    if len(gaps := np.argwhere(~lit & lit.any(axis=0))):
        template, row, column, _ = gaps[0]
        raise InputError(
            f"the template of {templates.labels[templates.classes[template]]} has a rate of zero at row {row}, column "
            f"{column}, where one dark count would rule it out for good. Give the sensor's dark rate (--dark-rate)."
        )
    return replace(
        templates, rates=np.maximum(rates, _MIN_RATE), brightness=None, has_dark_counts=bool(np.any(dark_rate))
    )


def _over_brightness(templates: Templates, low: float, high: float) -> Templates:
    """Integrate over a log-uniform factor, in steps of total rate.

    All templates share the steps. A brightness between two steps then fits every class equally badly, whereas steps
    of each template's own would favour whichever class happened to have one nearest.
    """
    totals = np.maximum(templates.rates.sum(axis=(1, 2, 3)), _MIN_RATE)
    first, last = (_STEPS_A_DECADE * np.log10(totals[:, None] * factor) for factor in (low, high))
    steps = np.floor(first) + np.arange(math.ceil((last - first).max()) + 2)
    shares = (np.minimum(steps + 0.5, last) - np.maximum(steps - 0.5, first)) / (last - first)
    origins, _ = kept = np.nonzero(shares > 0)
    check_size(len(origins), templates.rates[0].size)
    factors = 10 ** (steps[kept] / _STEPS_A_DECADE) / totals[origins]
    return replace(
        templates,
        rates=templates.rates[origins] * factors[:, None, None, None],
        classes=templates.classes[origins],
        log_weights=templates.log_weights[origins] + np.log(shares[kept]),
    )


def nearest_divergences(rates: F64, groups: I64 | Bools) -> F64:
    """For each column of (pixels, templates) rates, the nats a frame that tell it from the nearest of another group.

    That is the mean of the two Kullback-Leibler divergences, sum((a - b) * log(a / b)) / 2.
    """
    logs = np.log(rates / rates[:, :1])
    cross = (rates - rates[:, :1]).T @ logs
    own = cross.diagonal()
    divergences = (own[:, None] + own - cross - cross.T) / 2
    return np.asarray(np.where(groups[:, None] == groups, np.inf, divergences).min(axis=1).clip(0))
