"""Runs a page's examples in order, in the current folder: `python examples.py PAGE BACKGROUND_LOG`."""

import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path
from types import ModuleType

FENCE = re.compile(r"^( *)```(\w*)[^\n]*\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
INSTALLING = re.compile(r"^(make|git clone|cd photonpipe|pip|python3? -m (venv|pip)|(\.|source) \S*activate)\b.*", re.M)


def examples(page):
    """Each block's language, first line number and code."""
    text = page.read_text(encoding="utf-8")
    for block in FENCE.finditer(text):
        yield block[2], text.count("\n", 0, block.start(3)) + 1, textwrap.dedent(block[3])


def run(page, background_log):
    main = sys.modules["__main__"] = ModuleType("__main__")
    for language, line, code in examples(page):
        if language == "python":
            exec(compile("\n" * (line - 1) + code, str(page), "exec"), vars(main))
            sys.stdout.flush()
        elif language == "sh":
            script = INSTALLING.sub(":", code) if page.name == "README.md" else code
            script = re.sub(r" &( +#.*)?$", f" 2>>{shlex.quote(background_log)} &", script, flags=re.MULTILINE)
            if subprocess.run(["bash", "-e", "-o", "pipefail", "-c", script]).returncode:
                sys.exit(f"{page}:{line}: this example failed:\n{code}")


if __name__ == "__main__":
    run(Path(sys.argv[1]), sys.argv[2])
