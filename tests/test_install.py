"""The wheel, as a lab's administrator installs it: read-only, with no torch, for a user with no home folder."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import photonpipe

ROOT = Path(__file__).parent.parent


def build_wheel(folder):
    tree = folder / "tree"
    shutil.copytree(ROOT, tree, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "bench"))
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-index", "--no-build-isolation", tree], cwd=folder, check=True)
    return next(folder.glob("*.whl"))


def test_the_demo_runs_from_a_read_only_wheel(tmp_path):
    site, work = tmp_path / "site", tmp_path / "work"
    zipfile.ZipFile(build_wheel(tmp_path)).extractall(site)
    wanted = {
        "photonpipe" / path.relative_to(ROOT / "photonpipe" if package == "photonpipe" else ROOT)
        for package in ("photonpipe", "drivers", "firmware_sim")
        for path in (ROOT / package).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {path.relative_to(site) for path in (site / "photonpipe").rglob("*") if path.is_file()} == wanted

    # Permissions do not stop root, but a file where a folder should be does.
    for folder in [site, *(package.parent for package in site.rglob("__init__.py"))]:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    (site / "torch.py").write_text("raise SystemExit('torch was imported')")
    (site / "sitecustomize.py").write_text(f"import photonpipe; assert photonpipe.__file__.startswith({str(site)!r})")
    work.mkdir()
    (work / "drivers.py").write_text("raise SystemExit('a lab file of the same name was imported')")
    before = set(site.rglob("*"))

    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home"), "PYTHONPATH": str(site)}
    command = [sys.executable, "-m", "photonpipe", "demo", "--trials=20", "--out=run.h5"]
    done = subprocess.run(command, cwd=work, env=environment, capture_output=True, text=True, timeout=170)
    assert (done.returncode, done.stderr) == (0, "")
    assert set(site.rglob("*")) == before
    with photonpipe.open("emulator") as source:
        expected = [decision.frames for decision in photonpipe.run(source, "mnist", trials=20)]
    assert photonpipe.load_run(work / "run.h5").trials["frames"].tolist() == expected
