"""What the emulator shows: the pictures, and which of them comes where and when."""

from importlib.resources import as_file, files
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from photonpipe.errors import InputError
from photonpipe.inputs.scenes import load_scenes
from photonpipe.inputs.tables import Labels, labels_from_array, read_labels
from photonpipe.sources.block import NOTHING, UNKNOWN, Sensor, Shape

from .generator import draw
from .options import Setup, as_numbers

_FINE_WHITE = 1 << 20
_DIGIT_SIDE = 28
_ABSENCE, _ROW, _COLUMN, _BLANK = range(4)


class Pictures(NamedTuple):
    levels: NDArray[np.uint8] | NDArray[np.uint32]
    """(scenes, height, width, channels)"""
    white: int
    labels: Labels


class Showing(NamedTuple):
    """One scene's turn in front of the sensor."""

    scene: int | None
    """Its index among the scenes, or None if nothing is shown."""
    truth: int
    row: int
    column: int
    blank_frames: int
    """How long the sensor sees nothing before it."""


def load_pictures(setup: Setup) -> Pictures:
    if setup.rates is not None:
        rates = _stack(setup.rates, "rates")
        pictures = _from_shares(rates / (float(rates.max()) or 1.0), np.arange(len(rates)))
    elif setup.scenes is None:
        with as_file(files(__package__) / "shipped" / "digits.npz") as path:
            digits = load_scenes(path)
        pictures = Pictures(digits.images, 255, Labels(digits.labels, digits.names))
    elif not isinstance(setup.scenes, str):
        pictures = _from_array(_stack(as_numbers(setup.scenes, "scenes"), "scenes"))
    elif setup.scenes in ("dark", "flat"):
        # Both are all background: the pixel array sets how bright that is.
        shape = _checked_shape(setup.height or _DIGIT_SIDE, setup.width or _DIGIT_SIDE, setup.channels or 1)
        black = np.zeros((1, *shape), np.uint8)
        pictures = Pictures(black, 255, Labels(np.array([NOTHING], np.int64), ()))
    else:
        scenes = load_scenes(setup.scenes, setup.split)
        pictures = Pictures(scenes.images, 255, Labels(scenes.labels, scenes.names))
    if setup.labels is None:
        return pictures
    is_path = isinstance(setup.labels, str)
    labels = read_labels(setup.labels) if is_path else labels_from_array(np.asarray(setup.labels), "labels")
    if len(labels.truths) != len(pictures.levels):
        counts = f"{len(pictures.levels):,} scenes but {len(labels.truths):,} labels"
        raise InputError(f"emulator: there are {counts}. Give each scene one label.")
    return pictures._replace(labels=labels)


def _stack(array: NDArray[Any], option: str) -> NDArray[Any]:
    if array.ndim not in (3, 4):
        raise InputError(f"emulator: {option} has the shape {array.shape}. Give (N, H, W) or (N, H, W, channels).")
    return array if array.ndim == 4 else array[..., None]


def _from_array(images: NDArray[Any]) -> Pictures:
    unknown = np.full(len(images), UNKNOWN)
    if images.dtype == np.uint8:
        return Pictures(images.copy(), 255, Labels(unknown, ()))
    white = 65535 if images.dtype.kind == "u" and images.itemsize == 2 else 1
    if images.max() > white:
        raise InputError(f"emulator: scenes of {images.dtype} reach {images.max()}. Give uint8, uint16, or 0 to 1.")
    return _from_shares(images / white, unknown)


def _from_shares(shares: NDArray[Any], truths: NDArray[Any]) -> Pictures:
    levels = np.rint(shares.astype(np.float64) * _FINE_WHITE).astype(np.uint32, order="C")
    return Pictures(levels, _FINE_WHITE, Labels(truths, ()))


class Script:
    """The order, places and times of the scenes, which the seed fixes."""

    def __init__(self, setup: Setup, pictures: Pictures) -> None:
        self.pictures = pictures
        _, height, width, channels = pictures.levels.shape
        if setup.channels not in (None, channels):
            raise InputError(f"emulator: channels is {setup.channels}, but the scenes have {channels}. Leave it out.")
        rows, columns = setup.height or height * (setup.scale or 1), setup.width or width * (setup.scale or 1)
        self.array_shape = _checked_shape(rows, columns, channels)
        largest = max(1, min(rows // height, columns // width))
        self.scale = setup.scale or (largest if setup.place in ("centre", "center") else 1)
        self._room = rows - height * self.scale, columns - width * self.scale
        if min(self._room) < 0:
            raise InputError(
                f"emulator: a {height}x{width} scene at scale {self.scale} does not fit on {rows}x{columns} pixels. "
                "Lower scale, or raise height and width."
            )
        self._corner = _fixed_corner(setup.place, self._room)
        self._truths: list[int] = pictures.labels.truths.tolist()
        self._setup = setup
        self._key = draw(setup.seed, 1)

    def showing(self, number: int) -> Showing:
        setup = self._setup
        number += setup.first_trial
        key = draw(self._key, number)
        row, column = self._corner or (
            draw(key, purpose) % (room // setup.place_step + 1) * setup.place_step
            for purpose, room in zip((_ROW, _COLUMN), self._room, strict=True)
        )
        blank_frames = setup.blank_frames + draw(key, _BLANK) % (setup.blank_jitter_frames + 1)
        if draw(key, _ABSENCE) < setup.absent_share * 2**63:
            return Showing(None, NOTHING, row, column, blank_frames)
        scene = number % len(self._truths)
        return Showing(scene, self._truths[scene], row, column, blank_frames)


def _checked_shape(height: int, width: int, channels: int) -> Shape:
    return Sensor(name="emulator", height=height, width=width, channels=channels).shape


def _fixed_corner(place: str, room: tuple[int, int]) -> tuple[int, int] | None:
    if place == "random":
        return None
    if place in ("centre", "center"):
        return room[0] // 2, room[1] // 2
    try:
        row, column = map(int, place.split(","))
    except ValueError:
        raise InputError(f"emulator: place cannot be {place!r}. Give centre, random or TOP,LEFT.") from None
    if not (0 <= row <= room[0] and 0 <= column <= room[1]):
        raise InputError(f"emulator: at {place} the scene leaves the sensor. Keep within {room[0]},{room[1]}.")
    return row, column
