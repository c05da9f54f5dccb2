"""Photon-HDF5, with one spot or many. Each detector is a pixel."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from photonpipe.errors import InputError
from photonpipe.inputs.arrays import native
from photonpipe.inputs.hdf5 import hdf5_errors, open_hdf5
from photonpipe.inputs.listing import natural_order
from photonpipe.kernels import I64, U32, lean_kernel
from photonpipe.limits import MAX_PIXELS
from photonpipe.sources.block import Sensor

from .format import Format, Match
from .time_tags import TagReader, Tags, joined, trimmed

_PIECE_TAGS = 1 << 17
_MARKER, _UNLISTED = MAX_PIXELS, MAX_PIXELS + 1


@dataclass
class _Spot:
    timestamps: h5py.Dataset
    detectors: h5py.Dataset | None
    markers: set[int]
    pixels: dict[int, int]
    """The pixel of each detector's id."""


@lean_kernel
def _keep_photons(ticks: I64, ids: NDArray[np.integer], table: U32, pixels: U32) -> int:
    """Look up each tag's pixel, and close the ticks up over the markers. Gives how many, or -1 at an unlisted id."""
    found = 0
    for index in range(len(ticks)):
        detector = np.uint64(ids[index])
        if detector >= len(table) or table[detector] == _UNLISTED:
            return -1
        ticks[found], pixels[found] = ticks[index], table[detector]
        found += table[detector] != _MARKER
    return found


class PhotonHdf5Reader(TagReader):
    def __init__(self, path: Path, file: h5py.File, frame_period_s: float | None) -> None:
        self._path, self._file = path, file
        names = sorted((name for name in file if re.fullmatch(r"photon_data[0-9]*", name)), key=natural_order)
        units_s = {float(np.ravel(file[name]["timestamps_specs/timestamps_unit"])[0]) for name in names}
        if len(units_s) != 1:
            raise InputError(f"{path}: it has no photon_data, or spots with different clocks. Check it with phconvert.")
        self._spots = {int(name.removeprefix("photon_data") or 0): _read_spot(file[name], path) for name in names}
        height, width = self._place_detectors()
        sensor = Sensor(name=str(path), height=height, width=width, binary=False, frame_period_s=frame_period_s)
        super().__init__(sensor, units_s.pop())

    def tags(self) -> Iterator[Tags]:
        """The spots merged: each round gives all that lies before the end of the piece that ends soonest."""
        piece_tags = max(_PIECE_TAGS // len(self._spots), 1 << 10)
        streams = [self._pieces(spot, piece_tags) for spot in self._spots.values()]
        if len(streams) == 1:
            yield from streams[0]
        heads = {stream: piece for stream in streams if (piece := next(stream, None))}
        while heads:
            horizon, parts = min(ticks.max() for ticks, _ in heads.values()), []
            for stream, (ticks, pixels) in list(heads.items()):
                due = ticks <= horizon
                parts.append((ticks[due], pixels[due]))
                if rest := next(stream, None) if due.all() else (ticks[~due], pixels[~due]):
                    heads[stream] = rest
                else:
                    del heads[stream]
            yield joined(parts)

    def close(self) -> None:
        self._file.close()

    def _pieces(self, spot: _Spot, piece_tags: int) -> Iterator[Tags]:
        table = np.full(max([0, *spot.pixels, *spot.markers]) + 1, _UNLISTED, np.uint32)
        table[list(spot.pixels)], table[list(spot.markers)] = list(spot.pixels.values()), _MARKER
        for start in range(0, len(spot.timestamps), piece_tags):
            with hdf5_errors(self._path):
                ticks = spot.timestamps[start : start + piece_tags].astype(np.int64, copy=False)
                ids = (
                    np.zeros(len(ticks), np.uint8)
                    if spot.detectors is None
                    else spot.detectors[start : start + piece_tags]
                )
            pixels = np.empty(len(ticks), np.uint32)
            if (found := _keep_photons(ticks, native(ids), table, pixels)) < 0:
                raise InputError(f"{self._path}: a photon's detector is not in /setup/detectors/id. Add it there.")
            if found:
                yield trimmed(ticks, pixels, found)

    def _place_detectors(self) -> tuple[int, int]:
        """On the grid of their positions where each has its own, and otherwise in one row. Gives height and width."""
        setup, spots = self._file.get("setup/detectors", {}), self._spots
        ids = _small_integers(setup["id"], self._path).ravel().tolist() if "id" in setup else None
        owners: list[tuple[int | None, int]]
        if ids is not None and "spot" in setup:
            owners = list(zip(_small_integers(setup["spot"], self._path).ravel().tolist(), ids, strict=True))
        elif ids is not None and len(set(ids)) == len(ids) and all(s.detectors is not None for s in spots.values()):
            owners = [(None, each) for each in ids]
        else:
            owners = [(number, each) for number, spot in spots.items() for each in _ids_in_use(spot, self._path)]
        markers = set().union(*(spot.markers for spot in spots.values()))
        kept = [index for index, (_, each) in enumerate(owners) if each not in markers]
        places = np.stack([np.arange(len(kept)), np.zeros(len(kept), np.int64)], axis=1)
        if "position" in setup and setup["position"].shape == (len(owners), 2) and setup["position"].dtype.kind in "iu":
            positions = setup["position"][()].astype(np.int64)[kept]
            if len(np.unique(positions, axis=0)) == len(kept) > 0:
                places = positions - np.minimum(positions.min(axis=0), 0)
        width, height = (places.max(axis=0, initial=0) + 1).tolist()
        for index, (x, y) in zip(kept, places.tolist(), strict=True):
            owner, each = owners[index]
            for number, spot in spots.items():
                if owner in (None, number) or len(spots) == 1:
                    spot.pixels[0 if spot.detectors is None else each] = y * width + x
        return height, width


def _read_spot(group: h5py.Group, path: Path) -> _Spot:
    timestamps, detectors = group["timestamps"], group.get("detectors")
    for dataset in timestamps, timestamps if detectors is None else detectors:
        if dataset.ndim != 1 or dataset.dtype.kind not in "iu" or dataset.shape != timestamps.shape:
            raise InputError(f"{path}: {dataset.name} is not one integer a photon. Check the file with phconvert.")
    specs = group.get("measurement_specs/detectors_specs", {})
    lists = [_small_integers(specs[name], path) for name in specs if name.startswith("non_photon_id")]
    return _Spot(timestamps, detectors, {each for ids in lists for each in ids.ravel().tolist()}, {})


def _ids_in_use(spot: _Spot, path: Path) -> list[int]:
    if spot.detectors is None:
        return [0]
    ids: set[int] = set()
    for start in range(0, len(spot.detectors), _PIECE_TAGS):
        ids.update(
            np.flatnonzero(np.bincount(_small_integers(spot.detectors[start : start + _PIECE_TAGS], path))).tolist()
        )
    return sorted(ids)


def _small_integers(values: h5py.Dataset | I64, path: Path) -> I64:
    if values.size > MAX_PIXELS or not ((ids := np.asarray(values, np.int64)) >= 0).all() or (ids >= MAX_PIXELS).any():
        raise InputError(f"{path}: detectors and spots are numbered from 0 to {MAX_PIXELS - 1:,}. Renumber them.")
    return ids


def _recognise(path: Path) -> Match:
    if not (path.is_file() and h5py.is_hdf5(path)):
        return Match.NO
    with open_hdf5(path) as file, hdf5_errors(path):
        return Match.CERTAIN if "Photon-HDF5" in str(file.attrs.get("format_name")) else Match.NO


def _open(path: Path, *, frame_period_s: float | None = None) -> PhotonHdf5Reader:
    with ExitStack() as on_error, hdf5_errors(path):
        reader = PhotonHdf5Reader(path, on_error.enter_context(open_hdf5(path)), frame_period_s)
        on_error.pop_all()
    return reader


FORMAT = Format("Photon-HDF5 time tags", _recognise, _open)
