"""From each location's likelihood of each class to its log likelihood ratio, Z, of holding the target.

A scene is of one of several kinds, each with its own mix of targets and of distractors. With T and D a location's
log likelihood under a kind's two mixes, and Q the kind's log posterior if all locations held distractors,

    Z = logsumexp over kinds of (T - D + Q),    and    P(photons | present) / P(photons | absent) = mean(exp(Z)).
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..errors import InputError
from ..inputs.tables import class_indices
from ..kernels import F64, I64, Bools, lean_kernel
from .likelihood import log_mixture
from .templates import as_rates

MixesLike = Sequence[Mapping[str, float]] | ArrayLike
_MAX_KINDS = 256


class Shares(NamedTuple):
    """(kinds, classes) shares among targets and among distractors, and how common each kind is. All sum to one."""

    targets: F64
    distractors: F64
    priors: F64


def make_shares(
    labels: Sequence[str], is_target: Bools, mixes: MixesLike | None, priors: ArrayLike | None, *, mean_field: bool
) -> Shares:
    """A mix that names no target has all targets equally often."""
    if isinstance(mixes, Sequence) and mixes and all(isinstance(mix, Mapping) for mix in mixes):
        mixes = [_by_class(mix, labels) for mix in mixes]  # type: ignore[arg-type]
    table = np.ones((1, len(labels))) if mixes is None else as_rates(mixes, "the mixes' shares")  # type: ignore[arg-type]
    if table.ndim != 2 or table.shape[1] != len(labels) or len(table) > _MAX_KINDS:
        raise InputError(f"give up to {_MAX_KINDS} mixes, each a dict by label or a row of {len(labels)} shares.")
    weights = np.ones(len(table)) if priors is None else as_rates(priors, "the mixes' priors")
    if weights.shape != (len(table),) or not weights.any():
        raise InputError(f"{len(table)} mixes need one prior each, and not all zero.")
    targets, distractors = table * is_target, table * ~is_target
    targets[~targets.any(axis=1)] = is_target
    if not distractors.any(axis=1).all():
        raise InputError("every mix needs a share of some class that is not a target.")
    shares = Shares(*(part / part.sum(axis=-1, keepdims=True) for part in (targets, distractors, weights)))
    if mean_field:
        return Shares(shares.priors[None] @ shares.targets, shares.priors[None] @ shares.distractors, np.ones(1))
    return shares


def _by_class(mix: Mapping[str, float], labels: Sequence[str]) -> F64:
    row = np.zeros(len(labels))
    row[class_indices([str(name) for name in mix], labels, "the mix")] = as_rates(list(mix.values()), "a mix's shares")
    return row


class Mixer(NamedTuple):
    target_weights: F64
    distractor_weights: F64
    """(kinds, templates) log shares."""
    log_priors: F64
    contrasts: F64
    """(locations, kinds) T - D"""
    backgrounds: F64
    """(locations, kinds) D"""
    kind_scores: F64
    log_ratios: F64


def make_mixer(shares: Shares, classes: I64, log_weights: F64, locations: int) -> Mixer:
    """For templates that belong to these classes, each with that log share of its class."""
    with np.errstate(divide="ignore"):
        targets, distractors = (np.ascontiguousarray(np.log(part[:, classes]) + log_weights) for part in shares[:2])
        log_priors = np.log(shares.priors)
    by_kind = np.zeros((2, locations, len(log_priors)))
    return Mixer(targets, distractors, log_priors, by_kind[0], by_kind[1], log_priors.copy(), np.zeros(locations))


@lean_kernel
def mix_location(mixer: Mixer, location: int, log_likelihoods: F64) -> None:
    for kind in range(len(mixer.log_priors)):
        background = log_mixture(log_likelihoods, mixer.distractor_weights[kind])
        mixer.backgrounds[location, kind] = background
        mixer.contrasts[location, kind] = log_mixture(log_likelihoods, mixer.target_weights[kind]) - background


@lean_kernel
def mix_kinds(mixer: Mixer) -> None:
    """Bring `log_ratios` up to date, after `mix_location` wherever the likelihoods changed."""
    scores = mixer.kind_scores
    for kind in range(len(scores)):
        scores[kind] = mixer.backgrounds[:, kind].sum()
    total = log_mixture(scores, mixer.log_priors)
    for kind in range(len(scores)):
        scores[kind] += mixer.log_priors[kind] - total
    for location in range(len(mixer.log_ratios)):
        mixer.log_ratios[location] = log_mixture(mixer.contrasts[location], scores)
