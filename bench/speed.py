"""Time every feature beside its baseline, and write the tables of docs/speed-tables.md.

    python bench/speed.py [AREA ...]

An area is the rest of a `speed_*.py` name. Leave the machine idle meanwhile.
"""

import multiprocessing
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

from measure import Row

from photonpipe.log.summary import format_time

PAGE = Path(__file__).parent.parent / "docs" / "speed-tables.md"
AREAS = sorted(path.stem.removeprefix("speed_") for path in Path(__file__).parent.glob("speed_*.py"))
HEADER = "| What | For each | photonpipe | Baseline | Its time | Speed-up |\n| --- | --- | ---: | --- | ---: | ---: |"


def as_text(time_s: float) -> str:
    return f"{time_s * 1e9:.3g} ns" if time_s < 0.9995e-6 else format_time(time_s)


def as_line(row: Row) -> str:
    ratio = f"{row.speedup:,.0f}" if row.speedup >= 10 else f"{row.speedup:.2f}"
    cells = row.feature, row.unit, as_text(row.ours_s), row.baseline, as_text(row.baseline_s)
    return f"| {' | '.join(cells)} | {f'**{ratio}**' if row.speedup < 1 else ratio} |"


def table(area: str) -> str:
    lines = [HEADER]
    for row in import_module(f"speed_{area}").rows():
        lines.append(as_line(row))
        print(lines[-1], flush=True)
    return "\n".join(lines)


def main(areas: list[str]) -> None:
    for area in areas:
        # A process each, so that no area runs among another's threads and memory.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            measured = process.submit(table, area).result()
        preface, *parts = re.split(r"\n## (.*)\n", PAGE.read_text())
        sections = dict(zip(parts[::2], parts[1::2], strict=True)) | {area.capitalize(): f"\n{measured}\n"}
        PAGE.write_text(preface + "".join(f"\n## {title}\n{body}" for title, body in sections.items()))


if __name__ == "__main__":
    main(sys.argv[1:] or AREAS)
