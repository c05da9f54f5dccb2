"""The multi-bit images that a SPAD512's software saves as IMG00000.png, IMG00001.png and so on."""

import re
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from PIL import Image, PngImagePlugin

from photonpipe.errors import InputError
from photonpipe.inputs.damage import reading
from photonpipe.sources.block import Sensor

from .format import Events, Format, Match, starts_with
from .raw_frames import Run, RunReader
from .series import Contents, join_series, series_files
from .stacks import count_events

_UNITS_S = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_TIME = re.compile(rf"([0-9]+(?:[.,][0-9]+)?) *({'|'.join(_UNITS_S)})")
_LAST_CHUNK = b"IEND\xaeB`\x82"


class PngSeries(RunReader):
    def read(self, start: int, stop: int) -> Events:
        path = self._run_at(start).path
        with reading(path, "PNG"), _open_image(path) as image:
            if (image.height, image.width) != self.sensor.shape[:2]:
                raise InputError(f"{path}: its size differs from the first image's. Move it out of the folder.")
            counts = np.asarray(image)
        return count_events(counts[None], path)


def _open_image(path: Path) -> Image.Image:
    image = PngImagePlugin.PngImageFile(path)
    if image.mode not in ("I;16", "I", "L"):
        image.close()
        raise InputError(f"{path}: it is a picture in {image.mode}, not grey counts. Give the camera's own files.")
    return image


def _contents(path: Path) -> Contents:
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(max(0, size - 4096))
        return Contents([Run(path, 0, 0, 1)]) if _LAST_CHUNK in file.read() else Contents([], size)


def _open(path: Path) -> PngSeries:
    members = series_files(path, ".png", "IMG")
    runs, cut_short = join_series(members, [_contents(member.path) for member in members])
    first = runs[0].path if runs else members[0].path
    with reading(first, "PNG"), _open_image(first) as image:
        sensor = Sensor(name=str(path), height=image.height, width=image.width, binary=False)
        image.load()  # Text may follow the pixels.
        notes = {key: str(image.info[key]) for key in ("System", "Mode", "Integration time") if key in image.info}
    time = _TIME.fullmatch(notes.get("Integration time", "").strip())
    period_s = float(time[1].replace(",", ".")) * _UNITS_S[time[2]] if time else None
    return PngSeries(replace(sensor, frame_period_s=period_s or None, settings=notes), runs, cut_short=cut_short)


def _recognise(path: Path) -> Match:
    first = series_files(path, ".png", "IMG")[0].path
    if not starts_with(first, b"\x89PNG"):
        return Match.NO
    return Match.CERTAIN if re.fullmatch(r"IMG[0-9]+\.png", first.name, re.IGNORECASE) else Match.POSSIBLE


FORMAT = Format("Pi Imaging SPAD512, multi-bit PNG images", _recognise, _open)
