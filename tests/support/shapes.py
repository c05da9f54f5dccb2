"""A small classification problem that a network learns in seconds, and the command line in this process."""

import numpy as np
from PIL import Image

from photonpipe.cli.main import build_app

NAMES = ("bar", "post", "tâche ronde")


def shapes(count, *, height=10, width=12, colour=False, seed=0):
    """Soft bars, posts and spots at random places, as (N, H, W, C) bytes, and their labels."""
    rng = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    y, x = np.mgrid[-1 : 1 : height * 1j, -1 : 1 : width * 1j][:, None] + rng.uniform(-0.2, 0.2, (2, count, 1, 1))
    down, across = np.array([[0.25, 2], [2, 0.25], [0.5, 0.5]])[labels].T[..., None, None]
    images = np.exp(-((y / down) ** 2) - (x / across) ** 2)[..., None]
    return np.rint(255 * images * ([1, 0.6, 0.3] if colour else 1)).astype(np.uint8), labels


def save_folder(folder, images, labels):
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / NAMES[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.squeeze()).save(folder / NAMES[label] / f"{index}.png")
    return folder


def command(*arguments):
    """Saves the seconds that a new process spends importing torch. Errors come out as exceptions."""
    return build_app()(list(map(str, arguments)), standalone_mode=False)
