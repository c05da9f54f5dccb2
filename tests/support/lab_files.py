"""Files as instruments write them, built from the formats' descriptions and with none of the readers' code."""

import struct
from contextlib import suppress

import h5py
import numpy as np

import photonpipe
from photonpipe.drivers.survey import describe_file
from photonpipe.sources.events import check_block

TPX3_TICK_S = 1.5625e-9
PTU_TICK_S = 1e-8
LINE_START, LINE_STOP, FRAME_END = 1, 2, 4


def blocks_of(path, **options):
    blocks = []
    with photonpipe.open(path, **options) as source, suppress(EOFError):
        while True:
            blocks.append(source.read(1.0))
            check_block(blocks[-1], source.sensor)
    return source.sensor, blocks


def photons_of(path, **options):
    """The sensor, the number of frames, and the sorted (frame, pixel) of every photon."""
    sensor, blocks = blocks_of(path, **options)
    rows = []
    for block in blocks:
        events = np.stack([_frame_numbers(block), block.pixels], 1)
        rows.append(events.repeat(1 if block.counts is None else block.counts, 0))
    return sensor, blocks[-1].end_frame, in_order(*np.concatenate(rows).T)


def _frame_numbers(block):
    return np.repeat(np.arange(block.first_frame, block.end_frame), np.diff(block.offsets))


def in_order(frames, pixels):
    return np.stack([frames, pixels], 1).astype(np.int64)[np.lexsort((pixels, frames))]


def frames_of(path, **options):
    """(T, H, W) counts, with a last axis for colour."""
    sensor, blocks = blocks_of(path, **options)
    counts = np.zeros((blocks[-1].end_frame, sensor.pixels), np.uint32)
    for block in blocks:
        np.add.at(counts, (_frame_numbers(block), block.pixels), 1 if block.counts is None else block.counts)
    return counts.reshape(len(counts), *sensor.shape[: 2 + (sensor.channels > 1)])


def info(path, **options):
    return describe_file(path, lambda *_: None, options=options)


def random_bits(*shape, p=0.002, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32) < p


def cut(path, missing_bytes):
    with path.open("r+b") as file:
        file.truncate(path.stat().st_size - missing_bytes)
    return path


def written(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def _spad512_bits(frame):
    rows, columns = np.nonzero(frame)
    return columns * len(frame) + (len(frame) - 1 - rows)


def spad512_dense(frames):
    data = np.zeros((len(frames), frames[0].size // 8), np.uint8)
    for packed, frame in zip(data, frames, strict=True):
        bits = _spad512_bits(frame)
        np.bitwise_or.at(packed, bits // 8, (128 >> bits % 8).astype(np.uint8))
    return data.tobytes()


def spad512_sparse(frames):
    return b"".join(np.append(np.sort(_spad512_bits(frame)), 512 * 512).astype("<u4").tobytes() for frame in frames)


def swissspad2(frames):
    if frames.shape[1] == 512:
        halves = frames[:, :256], frames[:, ::-1][:, :256]
        frames = np.concatenate([half[..., 128 * n : 128 * (n + 1)] for n in range(4) for half in halves], axis=2)
    return np.packbits(frames, axis=2, bitorder="little").tobytes()


def tpx3_hits(ticks, rows, columns):
    ticks, rows, columns = (np.asarray(each, np.uint64) for each in np.broadcast_arrays(ticks, rows, columns))
    address = (columns >> 1) << 9 | (rows >> 2) << 3 | (columns & 1) << 2 | rows & 3
    coarse = (ticks + 15) // 16
    fine = 16 * coarse - ticks
    return 0xB << 60 | address << 44 | (coarse & 0x3FFF) << 30 | 5 << 20 | fine << 16 | coarse >> 14 & 0xFFFF


def tpx3_global_time(tick):
    return np.array([0x44 << 56 | (tick // 16 & 0xFFFFFFFF) << 16, 0x45 << 56 | (tick // 16 >> 32) << 16], np.uint64)


def tpx3_chunks(words, chip=0, chunk_words=1000):
    parts = (words[start : start + chunk_words].astype("<u8") for start in range(0, len(words), chunk_words))
    return b"".join(b"TPX3" + struct.pack("<BBH", chip, 0, part.nbytes) + part.tobytes() for part in parts)


def ptu(ticks, channels, markers=0, **tags):
    """HydraHarp T3 records, with the overflows between them. A record with a marker is no photon."""
    ticks, channels, markers = (np.asarray(each, np.int64) for each in np.broadcast_arrays(ticks, channels, markers))
    events = np.where(markers > 0, 1 << 31 | markers << 25, channels << 25 | 7 << 10) | ticks % 1024
    turns = np.diff(ticks // 1024, prepend=0)
    assert turns.min() >= 0 and turns.max() < 1024
    after = np.flatnonzero(turns)
    records = np.insert(events, after, 0x7F << 25 | turns[after]).astype("<u4")
    tags = {
        "Measurement_Mode": 3,
        "Measurement_SubMode": 1,
        "TTResultFormat_TTTRRecType": 0x01010304,
        "TTResultFormat_BitsPerRecord": 32,
        "TTResult_NumberOfRecords": len(records),
        "TTResult_SyncRate": round(1 / PTU_TICK_S),
        "MeasDesc_GlobalResolution": PTU_TICK_S,
        "MeasDesc_Resolution": 1e-10,
    } | tags
    header = b"PQTTTR\0\0" + b"1.0.00\0\0"
    for name, value in tags.items():
        kind, form = {bool: (0x00000008, "q"), int: (0x10000008, "q"), float: (0x20000008, "d")}[type(value)]
        header += struct.pack(f"<32siI{form}", name.encode(), -1, kind, value)
    return header + struct.pack("<32siIq", b"Header_End", -1, 0xFFFF0008, 0) + records.tobytes()


def ptu_scan(frames, pixel_ticks=50, frame_marker=True, timed=True, **tags):
    """One photon also falls between each line and the next, where it belongs to no pixel."""
    count, height, width = frames.shape
    line_ticks = width * pixel_ticks
    starts = 100 + np.arange(count * height) * (line_ticks + 40)
    lines = frames.reshape(-1, width).copy()
    if tags.get("ImgHdr_BiDirect"):
        lines[1::2] = lines[1::2, ::-1].copy()
    line, column = np.nonzero(lines)
    photons = (starts[line] + column * pixel_ticks + pixel_ticks // 2).repeat(lines[line, column])
    parts = [(photons, 0), (starts, LINE_START), (starts + line_ticks, LINE_STOP), (starts + line_ticks + 10, 0)]
    if frame_marker:
        parts.append((starts[height - 1 :: height] + line_ticks + 20, FRAME_END))
    ticks = np.concatenate([each for each, _ in parts])
    markers = np.concatenate([np.full(len(each), marker) for each, marker in parts])
    order = ticks.argsort(kind="stable")
    tags |= {"Measurement_SubMode": 3, "ImgHdr_Dimensions": 3, "ImgHdr_Ident": 3}
    tags |= {"ImgHdr_PixX": width, "ImgHdr_PixY": height, "ImgHdr_LineStart": 1, "ImgHdr_LineStop": 2}
    tags |= {"ImgHdr_Frame": 3} if frame_marker else {}
    tags |= {"ImgHdr_TimePerPixel": pixel_ticks * PTU_TICK_S * 1e3} if timed else {}
    return ptu(ticks[order], 0, markers[order], **tags)


def photon_hdf5(path, spots, extras=None, **storage):
    """`spots` holds the ticks, of 10 ns, and the detectors (or None) of each."""
    with h5py.File(path, "w") as file:
        file.attrs["format_name"] = np.bytes_("Photon-HDF5")
        for number, (ticks, detectors) in enumerate(spots):
            group = file.create_group(f"photon_data{number if len(spots) > 1 else ''}")
            group.create_dataset("timestamps", data=np.asarray(ticks, np.int64), **storage)
            group["timestamps_specs/timestamps_unit"] = 1e-8
            if detectors is not None:
                group.create_dataset("detectors", data=np.asarray(detectors, np.uint8), **storage)
        file.update(extras or {})
    return path
