"""The exact log likelihood ratios of templates, each sensor pixel at its own rate and for its own exposure."""

import math
from typing import NamedTuple

import numpy as np

from ..kernels import F32, F64, I64, U16, U32, Bools, lean_kernel
from ..pixelmap.mapping import DROPPED, PixelMap
from .rows import Rows, add_row, banded_rows
from .templates import Templates, check_size

"""What a kernel takes for the counts of a block that has one photon an event."""

# Multiples of this add up exactly, so the order of a frame's events cannot change a decision.
_QUANTUM = 2.0**-32
_NEGLIGIBLE_NATS = 37.0


class Ratios(NamedTuple):
    """`sums[location * templates + template]` is that template's log likelihood there, less the reference's."""

    rows: Rows
    first_sums: U32
    """Where each pixel's row goes. The rows say so too, but in five times the memory."""
    excess: F32
    """(pixels, templates) photons a frame above the reference."""
    used: Bools
    """The pixels that are both mapped and lit."""
    drifts: F64
    """What one frame takes from each sum: the excess of its used pixels."""
    sums: F64


def on_sensor(rates: F64, templates: Templates, pixel_map: PixelMap) -> F64:
    """From the (pixels, n) rates of each pixel's input to its own: its share of that light, times its gain.

    The dark counts that a calibration measured are added, unless the templates hold some already.
    """
    gains = np.where(pixel_map.response > 0, pixel_map.response, 1)[:, None] if pixel_map.calibrated else 1
    lacks_dark = pixel_map.dark_per_frame.size and not (templates.estimated or templates.has_dark_counts)
    return rates * gains / pixel_map.bin**2 + (pixel_map.dark_per_frame[:, None] if lacks_dark else 0)


def by_pixel(templates: Templates, pixel_map: PixelMap) -> F64:
    """The (pixels, templates) rates."""
    check_size(len(templates.rates), len(pixel_map.targets))
    return on_sensor(templates.by_input[pixel_map.targets], templates, pixel_map)


def make_ratios(
    rates: F64, reference: F64, pixel_map: PixelMap, *, binary: bool, locations: tuple[I64, int] | None = None
) -> Ratios:
    """From (pixels, templates) rates and a (pixels, 1) reference, both above zero. `locations` has each pixel's, and
    their number.

    A photon weighs log(rate). A binary pixel fires with p = 1 - exp(-rate), which weighs log(p / (1 - p)).
    Either way, a frame takes away the rate.
    """
    weights = np.log(rates / reference)
    if binary:
        weights = rates - reference + np.log(np.expm1(-rates) / np.expm1(-reference))
    templates = rates.shape[1]
    first_sums = np.zeros(len(rates), np.uint32) if locations is None else (locations[0] * templates).astype(np.uint32)
    size = templates if locations is None else templates * locations[1]
    rows = banded_rows(np.round(weights / _QUANTUM) * _QUANTUM, first_sums)
    excess = np.ascontiguousarray(rates - reference, np.float32)
    ratios = Ratios(rows, first_sums, excess, pixel_map.targets != DROPPED, np.zeros(size), np.zeros(size))
    update_drifts(ratios)
    return ratios


@lean_kernel
def update_drifts(ratios: Ratios) -> None:
    """Call this after a change to `used`."""
    drifts = ratios.drifts
    for index in range(len(drifts)):
        drifts[index] = 0
    for pixel in range(len(ratios.used)):
        if ratios.used[pixel]:
            first = ratios.first_sums[pixel]
            for template in range(ratios.excess.shape[1]):
                drifts[first + template] += ratios.excess[pixel, template]
    for index in range(len(drifts)):
        drifts[index] = np.rint(drifts[index] / _QUANTUM) * _QUANTUM


@lean_kernel
def add_frame(ratios: Ratios, pixels: U32, counts: U16, first: int, end: int) -> int:
    """Take in the frame that is events `first` to `end`. Gives the photons that counted."""
    photons, templates, weights = 0, np.uint64(ratios.excess.shape[1]), ratios.rows.weights
    if templates == len(ratios.sums) == 2:  # The commonest case keeps its sums in registers.
        one = other = 0.0
        for event in range(np.uint64(first), np.uint64(end)):
            pixel = np.uint64(pixels[event])
            count = (int(counts[event]) if len(counts) else 1) * ratios.used[pixel]
            one += float(count) * weights[pixel + pixel]
            other += float(count) * weights[pixel + pixel + np.uint64(1)]
            photons += count
        ratios.sums[0] += one
        ratios.sums[1] += other
    else:
        for event in range(np.uint64(first), np.uint64(end)):
            pixel = np.uint64(pixels[event])
            if ratios.used[pixel]:
                count = int(counts[event]) if len(counts) else 1
                if templates == 1:  # Looking up so short a row would cost several times what adding it does.
                    ratios.sums[ratios.first_sums[pixel]] += float(count) * weights[pixel]
                else:
                    add_row(ratios.rows, pixels[event], float(count), ratios.sums)
                photons += count
    for index in range(len(ratios.sums)):
        ratios.sums[index] -= ratios.drifts[index]
    return photons


@lean_kernel
def log_mixture(log_values: F64, log_weights: F64) -> float:
    """log(sum(exp(log_values + log_weights)))"""
    best, top = 0, -math.inf
    for index in range(len(log_values)):
        if log_values[index] + log_weights[index] > top:
            best, top = index, log_values[index] + log_weights[index]
    rest = 0.0
    for index in range(len(log_values)):
        gap = log_values[index] + log_weights[index] - top
        if gap > -_NEGLIGIBLE_NATS and index != best:
            rest += math.exp(gap)
    return top + math.log1p(rest) if rest else top


@lean_kernel
def pool_classes(log_values: F64, log_weights: F64, class_starts: I64, log_scores: F64) -> None:
    """Each class's score is the mixture of its templates."""
    for index in range(len(log_scores)):
        first, end = class_starts[index], class_starts[index + 1]
        log_scores[index] = log_mixture(log_values[first:end], log_weights[first:end])
