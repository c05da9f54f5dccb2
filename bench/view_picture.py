"""Photographs the live view during the demo, for the README: `python bench/view_picture.py docs/view.png`."""

import subprocess
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.browser import chromium

WATCH_MS = 15_000
SHOWS_A_FINISHED_TRIAL = """() => {
    const photons = parseInt(document.getElementById("trial-count").textContent);
    return /correct$/.test(document.getElementById("verdict").textContent) && photons >= 45 && photons <= 200;
}"""
"""With fewer photons the eye sees no digit."""


def main(out: str) -> None:
    command = [sys.executable, "-m", "photonpipe", "demo", "--view"]
    with chromium() as browser, subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as demo:
        try:
            page = browser.new_page(viewport={"width": 1200, "height": 860})
            page.goto(demo.stderr.readline().split()[-1])
            page.wait_for_timeout(WATCH_MS)
            page.wait_for_function(SHOWS_A_FINISHED_TRIAL, polling=300, timeout=90_000)
            page.screenshot(path=out, full_page=True)
        finally:
            demo.terminate()


if __name__ == "__main__":
    main(sys.argv[1])
