import os
import pkgutil
import re
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import typer
from support import examples

from photonpipe.cli import commands
from photonpipe.cli.main import build_app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = [module.name for module in pkgutil.iter_modules(commands.__path__)]
HEAVY = {"numpy", "numba", "h5py", "onnxruntime", "onnx", "scipy", "matplotlib", "torch", "zmq", "distributed"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def run_page(page, folder):
    """What went wrong, or None."""
    (empty := folder / "empty").mkdir()
    output, background = folder / "output.log", folder / "background.log"
    background.touch()
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with output.open("w") as log:
        runner = subprocess.Popen(
            [sys.executable, "-P", examples.__file__, page, background],
            cwd=empty,
            env=os.environ | {"PATH": path, "MPLBACKEND": "agg"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        status = runner.wait(timeout=290)
        printed, from_servers = output.read_text(), background.read_text()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(runner.pid, signal.SIGKILL)
        runner.wait()
    if status or "Traceback" in printed or re.search("^(Traceback|Usage:|photonpipe: |bash: )", from_servers, re.M):
        return printed + from_servers
    return None


@each_page
@pytest.mark.timeout(300)
def test_examples_run(page, tmp_path):
    if fault := run_page(page, tmp_path):
        pytest.fail(fault, pytrace=False)


@pytest.mark.parametrize(
    ("text", "works"),
    [
        ("```python\nx = 1\n```\n```sh\nsleep 99 &\ntouch a\n```\n```python\nopen('a'), x\n```", True),
        ("```text\nfalse\n```", True),
        ("```python\nassert False\n```", False),
        ("```sh\nfalse\ntrue\n```", False),
        ("```sh\nno-such-server &\nwait\n```", False),
    ],
)
def test_a_broken_example_is_noticed(text, works, tmp_path):
    (page := tmp_path / "page.md").write_text(text)
    assert (run_page(page, tmp_path) is None) == works


@each_page
def test_no_example_hides_under_another_language(page):
    assert not {"bash", "shell", "py", "python3"} & {language for language, _, _ in examples.examples(page)}


@each_page
def test_links_lead_somewhere(page):
    prose = examples.FENCE.sub("", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_help_has_an_example_and_imports_nothing_heavy(name):
    command = [sys.executable, "-X", "importtime", "-m", "photonpipe", *name.split(), "--help"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    assert re.search(rf"Example:\s+photonpipe {name}", done.stdout)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & HEAVY


@pytest.mark.parametrize("name", COMMANDS)
def test_the_example_in_the_help_parses(name):
    command = typer.main.get_command(build_app()).commands[name]
    example = command.help.rpartition("Example:")[2].strip().partition("\n\n")[0]
    program, called, *arguments = shlex.split(example)
    assert (program, called) == ("photonpipe", name)
    command.make_context(name, arguments)
