"""A user's picture, as the light that it shows."""

import os

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from ..errors import InputError
from ..limits import MAX_PIXELS
from .damage import reading

IMAGE_SUFFIXES = frozenset({".bmp", ".gif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})
# Pillow hands some other formats, such as EPS, to an outside program.
_DECODERS = ("BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP")


def read_image(path: str | os.PathLike[str]) -> NDArray[np.uint8]:
    """(H, W, 1) if the picture is grey, else (H, W, 3). White is 255 at any depth, and what is clear is black."""
    with reading(path, "an image"), Image.open(path, formats=_DECODERS) as image:
        if image.width * image.height > MAX_PIXELS:
            raise InputError(f"{path}: an image has {MAX_PIXELS:,} pixels at most. Scale it down.")
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):
            return to_bytes(np.asarray(image), 65535, path)[..., None]
        if image.mode == "F":
            return to_bytes(np.asarray(image), 1, path)[..., None]
        black = Image.new("RGBA", image.size, "black")
        colour = np.asarray(Image.alpha_composite(black, image.convert("RGBA")))[..., :3]
    return np.ascontiguousarray(colour[..., :1] if (colour == colour[..., :1]).all() else colour)


def to_bytes(values: NDArray[np.number], white: int, path: str | os.PathLike[str]) -> NDArray[np.uint8]:
    """Scale 0 to `white` onto 0 to 255."""
    if not 0 <= values.min() <= values.max() <= white:
        raise InputError(f"{path}: its values run from {values.min()} to {values.max()}. Scale them to 0 to {white}.")
    return np.asarray(np.rint(values * np.float32(255 / white)), np.uint8)
