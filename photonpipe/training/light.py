"""Kernels that turn a clean image into what a photon-counting sensor might see of it."""

import numpy as np

from ..kernels import F32, F64, U8, kernel

_MANY_PHOTONS = 10.0


@kernel
def warp(image: U8, affine: F64, brightness: F32) -> None:
    """brightness[y, x] = image[affine @ (y, x, 1)] / 255 about the centre: bilinear, with the edges repeated."""
    height, width, channels = image.shape
    mid_y, mid_x = (height - 1) / 2, (width - 1) / 2
    for y in range(height):
        for x in range(width):
            from_y = mid_y + affine[0, 0] * (y - mid_y) + affine[0, 1] * (x - mid_x) + affine[0, 2]
            from_x = mid_x + affine[1, 0] * (y - mid_y) + affine[1, 1] * (x - mid_x) + affine[1, 2]
            from_y, from_x = min(max(from_y, 0.0), height - 1.0), min(max(from_x, 0.0), width - 1.0)
            top, left = np.uint64(from_y), np.uint64(from_x)
            bottom, right = np.uint64(np.ceil(from_y)), np.uint64(np.ceil(from_x))
            down, across = from_y - top, from_x - left
            for channel in range(channels):
                upper = image[top, left, channel] * (1 - across) + image[top, right, channel] * across
                lower = image[bottom, left, channel] * (1 - across) + image[bottom, right, channel] * across
                brightness[y, x, channel] = (upper * (1 - down) + lower * down) / 255


@kernel
def count_photons(rates: F32, photons: float, saturation: float, rng: np.random.Generator, counts: F32) -> None:
    """counts ~ Poisson(rates), scaled to `photons` in all. With `saturation` PPP a binary frame, they are binomial.

    Dim pixels share one Poisson process, which costs a draw a photon. Bright ones take the Cornish-Fisher expansion.
    """
    scale = photons / max(rates.sum(), 1e-12)
    if saturation > 0:
        frames = max(1, round(scale / saturation))
        for pixel in range(len(rates)):
            counts[pixel] = rng.binomial(frames, -np.expm1(-saturation * rates[pixel]))
        return
    gap = rng.standard_exponential()
    for pixel in range(len(rates)):
        mean = scale * rates[pixel]
        if mean >= _MANY_PHOTONS:
            z = rng.standard_normal()
            counts[pixel] = max(0.0, np.rint(mean + np.sqrt(mean) * z + (z * z - 1) / 6))
            continue
        count = 0
        gap -= mean
        while gap < 0:
            count += 1
            gap += rng.standard_exponential()
        counts[pixel] = count


@kernel
def expose(
    images: U8, affines: F64, dark: F64, masked: F64, photons: F64, saturation: F64, rng: np.random.Generator
) -> F32:
    """Counts for a batch. A pixel's rate is dark + (1 - dark) * brightness, or 0 for a random share `masked`."""
    counts = np.empty(images.shape, np.float32)
    brightness = np.empty(images.shape[1:], np.float32)
    rates = brightness.reshape(-1)
    for i in range(len(images)):
        warp(images[i], affines[i], brightness)
        for pixel in range(len(rates)):
            rates[pixel] = dark[i] + (1 - dark[i]) * rates[pixel]
        for _ in range(int(masked[i] * len(rates))):
            rates[int(rng.random() * len(rates))] = 0
        count_photons(rates, photons[i], saturation[i], rng, counts[i].reshape(-1))
    return counts
