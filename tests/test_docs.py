import os
import pkgutil
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import typer
from support import examples, warm
from typer.testing import CliRunner

from photonpipe.cli import commands
from photonpipe.cli.main import build_app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = [module.name for module in pkgutil.iter_modules(commands.__path__)]
HEAVY = {"numpy", "numba", "h5py", "onnxruntime", "onnx", "scipy", "matplotlib", "torch", "zmq", "distributed"}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


@pytest.fixture(scope="module")
def launcher():
    """A folder with `warm SCRIPT`, and with a `photonpipe` that starts the installed command that way."""
    with tempfile.TemporaryDirectory() as folder:  # pytest's own are too long for a socket's name.
        address, installed = f"{folder}/socket", Path(sys.executable).with_name("photonpipe")
        client = [sys.executable, "-I", "-S", warm.__file__, address]
        for name, command in ("warm", client), ("photonpipe", [*client, str(installed)]):
            Path(folder, name).write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
            Path(folder, name).chmod(0o700)
        command, environment = [sys.executable, "-P", warm.__file__, address], os.environ | {"MPLBACKEND": "agg"}
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as server:
            try:
                assert server.stdout.readline() == b"ready\n"
                yield folder
            finally:
                server.kill()


def run_page(page, folder, launcher):
    """What went wrong, or None."""
    (empty := folder / "empty").mkdir()
    output, background = folder / "output.log", folder / "background.log"
    background.touch()
    path = os.pathsep.join([launcher, str(Path(sys.executable).parent), os.environ["PATH"]])
    with output.open("w") as log:
        runner = subprocess.Popen(
            ["warm", examples.__file__, page, background],
            cwd=empty,
            env=os.environ | {"PATH": path, "DASK_TEMPORARY_DIRECTORY": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
    try:
        status = runner.wait(timeout=290)
        printed, from_servers = output.read_text(), background.read_text()
    finally:
        runner.kill()
        runner.wait()
    if status or "Traceback" in printed or re.search("^(Traceback|Usage:|photonpipe: |bash: )", from_servers, re.M):
        return printed + from_servers
    return None


@each_page
@pytest.mark.timeout(300)
def test_examples_run(page, tmp_path, launcher):
    if fault := run_page(page, tmp_path, launcher):
        pytest.fail(fault, pytrace=False)


@pytest.mark.parametrize(
    ("text", "works"),
    [
        ("```python\nx = 1\n```\n```sh\nsleep 99 &\ntouch a\n```\n```python\nopen('a'), x\n```", True),
        ("```text\nfalse\n```", True),
        ("```python\nassert False\n```", False),
        ("```sh\nfalse\ntrue\n```", False),
        ("```sh\nphotonpipe info absent.npy\n```", False),
        ("```sh\nphotonpipe info absent.npy &\nwait\n```", False),
        ("```sh\nno-such-server &\nwait\n```", False),
    ],
)
def test_a_broken_example_is_noticed(text, works, tmp_path, launcher):
    (page := tmp_path / "page.md").write_text(text)
    assert (run_page(page, tmp_path, launcher) is None) == works


@each_page
def test_no_example_hides_under_another_language(page):
    assert not {"bash", "shell", "py", "python3"} & {language for language, _, _ in examples.examples(page)}


@each_page
def test_links_lead_somewhere(page):
    prose = examples.FENCE.sub("", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "photonpipe", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert {"typer", "photonpipe.cli.options"} <= imported
    assert not imported & HEAVY


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_help_has_an_example(name):
    assert re.search(
        rf"Example:\s+photonpipe\s+{name}", CliRunner().invoke(build_app(), [*name.split(), "--help"]).output
    )


@pytest.mark.parametrize("name", COMMANDS)
def test_the_example_in_the_help_parses(name):
    command = typer.main.get_command(build_app()).commands[name]
    example = command.help.rpartition("Example:")[2].strip().partition("\n\n")[0]
    program, called, *arguments = shlex.split(example)
    assert (program, called) == ("photonpipe", name)
    command.make_context(name, arguments)
