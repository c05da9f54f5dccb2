"""Frames drawn by numpy and their likelihoods by scipy, as an oracle that shares no code with the deciders."""

import numpy as np
from scipy.stats import bernoulli, poisson


def spot(size, width):
    y, x = np.mgrid[:size, :size] - (size - 1) / 2
    return np.exp(-(x**2 + y**2) / (2 * width**2))


def draw(random, rates, frames, binary=True):
    counts = random.poisson(rates, (frames, *np.shape(rates)))
    return counts > 0 if binary else counts


def pixel_log_likelihoods(frames, rates):
    """(frames, templates, H, W). Bool frames are binary."""
    frames = frames[:, None]
    return bernoulli.logpmf(frames, -np.expm1(-rates)) if frames.dtype == bool else poisson.logpmf(frames, rates)


def log_likelihoods(frames, rates):
    """(frames, templates): of all the frames up to each."""
    return pixel_log_likelihoods(frames, rates).sum(axis=(2, 3)).cumsum(axis=0)


def tiled(tiles, holds):
    """The picture in which location (row, column) shows `tiles[holds[row][column]]`."""
    return np.block([[tiles[index] for index in row] for row in holds])


def search_scenes(tiles, side):
    """Emulator options: a scene without the target, then one with it, for each location in turn."""
    holds = np.zeros((side**2, 2, side**2), int)
    holds[:, 1] = np.eye(side**2)
    rates = np.array([tiled(tiles, each) for each in holds.reshape(-1, side, side)])
    return {"rates": rates, "labels": np.arange(len(rates)) % 2}
