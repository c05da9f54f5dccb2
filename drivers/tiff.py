"""A TIFF stack of counts, a frame a page."""

import json
import logging
import math
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from photonpipe.errors import InputError
from photonpipe.inputs.damage import reading

from .format import Format, FrameReader, Match, starts_with, warn
from .stacks import SlabReader, open_contiguous_stack, stack_sensor

# Without a handler, tifffile's own complaints would reach the terminal beside ours.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def _open(path: Path) -> FrameReader:
    with ExitStack() as on_error, reading(path, "TIFF"):
        # Without its OME description, which can name other files.
        file = on_error.enter_context(tifffile.TiffFile(path, is_ome=False))
        first, pages = file.pages.first, len(file.pages)
        if first.dtype is None:
            raise InputError(f"{path}: its pixels are of no known type. Save them as 8-bit or 16-bit grey.")
        promised = _promised_pages(file, path)
        dtype = np.dtype(first.dtype).newbyteorder(file.byteorder)
        if first.axes == "SYX" and pages == 1 and first.is_shaped:
            # tifffile saves a stack of three or four frames as the planes of one colour image.
            reader = SlabReader(
                stack_sensor(path, first.shape, dtype), first.shape[0], lambda *_: _page(file, 0), file.close
            )
        elif promised > 1 and pages <= promised and _is_contiguous(file):
            sensor = stack_sensor(path, (promised, *first.shape), dtype)
            return open_contiguous_stack(path, sensor, dtype, first.dataoffsets[0])
        else:
            reader = _by_pages(file, path, promised)
        on_error.pop_all()
    return reader


def _promised_pages(file: tifffile.TiffFile, path: Path) -> int:
    """What ImageJ's or tifffile's description says, or 1."""
    first = file.pages.first
    axes = []
    if file.imagej_metadata:
        axes = [file.imagej_metadata.get(axis, 1) for axis in ("frames", "slices", "channels")]
        axes = axes if math.prod(axes) > 1 else [file.imagej_metadata.get("images", 1)]
    elif (description := first.shaped_description) and description.startswith("{"):
        axes = [length for length in json.loads(description)["shape"] if length > 1]
        axes = axes[: len(axes) - sum(length > 1 for length in first.shape)]
    if sum(length > 1 for length in axes) > 1:
        raise InputError(f"{path}: its pages run over several axes, {axes}. Save one channel and one plane.")
    return int(math.prod(axes))


def _is_contiguous(file: tifffile.TiffFile) -> bool:
    """Such a stack can be read without its page headers, which ImageJ leaves out past 4 GB and a cut removes first."""
    first, last = file.pages.first, len(file.pages) - 1
    if not first.is_final or first.axes == "SYX":
        return False
    return file.pages[last].dataoffsets[0] == first.dataoffsets[0] + last * first.nbytes


def _by_pages(file: tifffile.TiffFile, path: Path, promised: int) -> SlabReader:
    first, pages = file.pages.first, len(file.pages)
    whole = pages
    while whole and not _is_whole(file, whole - 1):
        whole -= 1
    if not whole:
        raise InputError(f"{path}: it holds no whole frame. Copy it again.")
    shape = (*first.shape[1:], first.shape[0]) if first.axes == "SYX" else first.shape
    # Where a description vouches that the pages are alike, tifffile need not parse each one's tags.
    file.pages.useframes = promised >= pages

    def fetch(start: int, stop: int) -> NDArray[Any]:
        frame = _page(file, start)
        return (np.moveaxis(frame, 0, 2) if first.axes == "SYX" else frame)[None]

    reader = SlabReader(stack_sensor(path, (whole, *shape), np.dtype(first.dtype)), 1, fetch, file.close)
    reader.cut_short = whole < max(pages, promised) or _leads_nowhere(file)
    if reader.cut_short:
        warn(path, f"it is cut short: the pages after the first {whole:,} are missing.")
    return reader


def _is_whole(file: tifffile.TiffFile, index: int) -> bool:
    try:
        page = file.pages[index]
    except tifffile.TiffFileError:
        return False
    ends = [offset + size for offset, size in zip(page.dataoffsets, page.databytecounts, strict=False)]
    return bool(ends) and max(ends) <= file.filehandle.size


def _leads_nowhere(file: tifffile.TiffFile) -> bool:
    """The last page that could be found points on to another."""
    file.filehandle.seek(file.pages.next_page_offset or 0)
    return any(file.filehandle.read(file.tiff.offsetsize))


def _page(file: tifffile.TiffFile, index: int) -> NDArray[Any]:
    with reading(file.filehandle.path, "TIFF"):
        page, first = file.pages[index], file.pages.first
        if (page.shape, page.dtype) != (first.shape, first.dtype):
            raise InputError(
                f"{file.filehandle.path}: page {index:,} differs from the first in size or type. Remove it."
            )
        return page.asarray(maxworkers=1)


def _recognise(path: Path) -> Match:
    return Match.CERTAIN if starts_with(path, b"II*\0", b"MM\0*", b"II+\0", b"MM\0+") else Match.NO


FORMAT = Format("TIFF stack of counts", _recognise, _open)
