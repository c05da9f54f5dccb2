"""Run each fuzzer in tests/support under a cap on memory and time: `python bench/fuzz.py [INPUTS]`."""

import resource
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent
MEMORY_BYTES = 2 << 30
TIMEOUT_S = 1800


def cap_memory() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))


def main(inputs: int = 100_000) -> None:
    for path in sorted(ROOT.glob("tests/support/fuzz_*.py")):
        script = f"import sys; sys.path.append('tests'); from support.{path.stem} import fuzz; fuzz({inputs}, seed=1)"
        start_s = time.monotonic()
        subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True, timeout=TIMEOUT_S, preexec_fn=cap_memory)
        print(f"{path.stem}: {inputs:,} inputs, no fault, {time.monotonic() - start_s:.0f} s", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
