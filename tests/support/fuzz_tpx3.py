"""Timepix3 files with damaged headers, hits and clocks."""

import tempfile
from pathlib import Path

import numpy as np
from support.fuzz_bin import damage, is_read
from support.lab_files import tpx3_chunks, tpx3_global_time, tpx3_hits


def fuzz(inputs: int, seed: int) -> tuple[int, int]:
    """Gives how many were read, and how many refused."""
    random, read = np.random.default_rng(seed), 0
    headers = [b"TPX3" + bytes([chip, 0, *size]) for chip in (0, 3, 4, 255) for size in ((0, 0), (9, 0), (248, 255))]
    words = [*headers, bytes(8), b"\xff" * 8, b"\xff" * 7 + b"\xbf", b"\xff" * 7 + b"\x44", bytes(7) + b"\xb0"]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "hits.tpx3")
        for _ in range(inputs):
            data = b""
            for chip in random.integers(random.choice([1, 4]), size=random.integers(1, 4)):
                ticks = random.integers(1 << 34) + random.integers(
                    1 << random.integers(1, 35), size=random.integers(30)
                )
                hits = tpx3_hits(ticks, *random.integers(256, size=(2, len(ticks))))
                data += tpx3_chunks(np.append(tpx3_global_time(int(random.integers(1 << 40))), hits), chip, 12)
            size = path.write_bytes(damage(data, random, words, 8))
            period_s = float(random.choice([1e-300, 1e-3, 0.01, 1, 1, 30, 1e300]))
            read += is_read(path, size // 8, format="tpx3", frame_period_s=period_s, quad=bool(random.integers(2)))
    return read, inputs - read
