"""Which pixels and locations are worth their dose. A poor choice here costs time, but never makes an answer wrong."""

import numpy as np

from ..kernels import F64, Bools

_RIVALS = 8
_LAGGING_NATS = 1.0


def telling(information: F64) -> Bools:
    """The pixels that make dose * time least, with all that are as good as the last of them.

    The best k pixels, with the information I a frame, take a time of 1 / I and a dose of k / I.
    """
    ranked = np.sort(information)[::-1]
    last = ranked[np.argmax(np.cumsum(ranked) / np.sqrt(np.arange(1, len(ranked) + 1)))]
    return np.asarray(information >= last * (1 - 1e-6))


def telling_inputs(root_rates: F64, log_posteriors: F64, is_rival: Bools) -> Bools:
    """The inputs that tell the likeliest template from its likeliest rivals.

    `root_rates` is (templates, inputs). An input's information is its share of the squared Hellinger distance to each
    rival, weighed by that rival's probability.
    """
    scores = np.where(is_rival, log_posteriors, -np.inf)
    rivals = np.argsort(scores)[-min(_RIVALS, int(is_rival.sum())) :]
    distances = (root_rates[rivals] - root_rates[log_posteriors.argmax()]) ** 2
    weights = np.exp(np.nan_to_num(scores[rivals]) - np.nan_to_num(scores.max()))
    return telling(weights / (distances.sum(axis=1) + 1e-300) @ distances)


def open_locations(log_ratios: F64, cleared: F64) -> Bools:
    """The locations that are neither cleared nor well behind the mean odds. The leader always stays lit."""
    top = log_ratios.max()
    log_mean = top + np.log(np.exp(log_ratios - top).mean())
    return np.asarray(log_ratios >= np.clip(cleared, log_mean - _LAGGING_NATS, top))
