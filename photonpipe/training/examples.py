"""Labelled examples as a supply of photons: noisy batches to learn from, and whole trials to calibrate on."""

import math
import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from ..kernels import F32, F64, I64, U8, U32
from ..pixelmap.guard import roughness
from ..sources.block import Shape
from .light import expose

FLAT = -1
"""In place of an example's index: a scene with nothing in it."""
DARK_SHARE = 0.03
"""The rate of a black pixel, as a share of a white one's."""
BEARABLE_DARK_SHARE = 0.1
DARK_SHARES = (0.009, 0.11)
MOST_MASKED = 0.07
SATURATIONS_PPP = (0.05, 2.0)


@dataclass(frozen=True, kw_only=True)
class Examples(ABC):
    labels: I64
    """An index into `class_names`, or one past the last for "nothing there"."""
    class_names: tuple[str, ...]
    shape: Shape

    @abstractmethod
    def mean_counts(self, chosen: I64) -> F64:
        """The mean image of these examples at the exposure limit, as (H, W, C) photons."""

    @abstractmethod
    def counts(self, chosen: I64, photons: F64, progress: float, rng: np.random.Generator) -> F32:
        """(N, H, W, C) fresh counts of about so many photons each. An index may be FLAT."""

    @abstractmethod
    def arrivals(self, index: int, photons: int, rng: np.random.Generator) -> U32:
        """The pixel of each photon of one trial, in order of arrival. A recorded trial may have fewer than asked."""

    @abstractmethod
    def roughness(self) -> float | None:
        """For the guard against hot pixels, or None to go without it."""

    @abstractmethod
    def digest(self) -> str:
        """Tells one set of examples and settings from another."""

    def darker(self) -> "Examples | None":
        """The same scenes with the most dark counts that a model should bear, if these have fewer."""
        return None


@dataclass(frozen=True, kw_only=True)
class Images(Examples):
    """Clean images, whose photons are simulated."""

    images: U8
    max_ppp: float = 220.0
    dark_share: float = DARK_SHARE
    jitter: float = 1.0
    mirror: bool = False

    def mean_counts(self, chosen: I64) -> F64:
        return self.max_ppp * self.rates(self.images[chosen].mean(axis=0))

    def counts(self, chosen: I64, photons: F64, progress: float, rng: np.random.Generator) -> F32:
        size = len(chosen)
        images = self.images[chosen]
        images[chosen == FLAT] = 0
        dark = _log_uniform(min(DARK_SHARES[0], self.dark_share), max(DARK_SHARES[1], self.dark_share), size, rng)
        masked = rng.uniform(0, MOST_MASKED, size) * (rng.random(size) < 0.25)
        saturates = (rng.random(size) < 0.05) & (chosen != FLAT)
        saturation = _log_uniform(*SATURATIONS_PPP, size, rng) * saturates
        return expose(images, self.affines(size, progress, rng), dark, masked, photons, saturation, rng)

    def arrivals(self, index: int, photons: int, rng: np.random.Generator) -> U32:
        rates = self.rates(self.images[index]).ravel()
        pixels = np.repeat(np.arange(rates.size, dtype=np.uint32), rng.multinomial(photons, rates / rates.sum()))
        rng.shuffle(pixels)
        return pixels

    def roughness(self) -> float:
        return max(roughness(self.rates(part)) for part in np.array_split(self.images, 100))

    def digest(self) -> str:
        settings = self.max_ppp, self.dark_share, self.jitter, self.mirror
        return f"{zlib.crc32(self.images.data, zlib.crc32(self.labels.data)):08x} {settings}"

    def darker(self) -> "Images | None":
        return replace(self, dark_share=BEARABLE_DARK_SHARE) if self.dark_share < BEARABLE_DARK_SHARE else None

    def rates(self, image: U8 | F64) -> F64:
        return np.asarray(self.dark_share + (1 - self.dark_share) / 255 * image)

    def affines(self, size: int, progress: float, rng: np.random.Generator) -> F64:
        """Slight turns, stretches and shifts. They grow rarer, so that training ends near the true images."""
        height, width, _ = self.shape
        stretch = 0.1 * self.jitter**0.5
        reach = np.array([[stretch, stretch, 0.04 * self.jitter * side] for side in (height, width)])
        moved = rng.random((size, 1, 1)) < 1 - 0.6 * progress**2
        affines: F64 = np.eye(2, 3) + moved * reach * rng.uniform(-1, 1, (size, 2, 3))
        if self.mirror:
            affines[:, 1] *= rng.choice([-1, 1], (size, 1))
        return affines


@dataclass(frozen=True, kw_only=True)
class Recorded(Examples):
    """Trials from a real sensor, each cut at the exposure limit. They carry its own dark counts and faults."""

    trials: list[U32]
    """The pixel of each photon, in order of arrival."""

    def mean_counts(self, chosen: I64) -> F64:
        total = np.sum([self._image(self.trials[index]) for index in chosen[:2000]], axis=0, dtype=np.float64)
        return np.asarray(total * max(map(len, self.trials)) / total.sum())

    def counts(self, chosen: I64, photons: F64, progress: float, rng: np.random.Generator) -> F32:
        """Photons drawn without replacement are just what a shorter exposure could have counted."""
        counts = np.empty((len(chosen), *self.shape), np.float32)
        for image, index, wanted in zip(counts, chosen, rng.poisson(photons), strict=True):
            if index == FLAT:
                image[:] = self._image(rng.integers(image.size, size=wanted, dtype=np.uint32))
            else:
                pixels = self.trials[index]
                image[:] = self._image(rng.choice(pixels, min(wanted, len(pixels)), replace=False, shuffle=False))
        return counts

    def arrivals(self, index: int, photons: int, rng: np.random.Generator) -> U32:
        return self.trials[index][:photons]

    def roughness(self) -> None:
        """Shot noise hides the scenes' own roughness, and the network has learned this sensor's hot pixels."""

    def digest(self) -> str:
        return f"{zlib.crc32(np.concatenate(self.trials).data, zlib.crc32(self.labels.data)):08x}"

    def _image(self, pixels: U32) -> I64:
        return np.bincount(pixels, minlength=math.prod(self.shape)).reshape(self.shape)


def _log_uniform(low: float, high: float, size: int, rng: np.random.Generator) -> F64:
    return np.exp(rng.uniform(np.log(low), np.log(high), size))
