"""Does an error rate hold through the emulated SPAD512's protocol, with 5% hot pixels, and at what cost in light?

python bench/calibrated_camera.py --data MNIST_FOLDER
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

import photonpipe
from photonpipe.firmware_sim.spad512_server import Spad512Server
from photonpipe.inputs.scenes import load_scenes
from photonpipe.log.summary import error_interval

CHIP = {"gain_spread": 0.05, "dead_share": 0.005}
"""Flaws beyond the preset's own hot pixels, dark counts, crosstalk and afterpulses."""


def camera(**options: object) -> Spad512Server:
    return Spad512Server("emulator:spad512", "127.0.0.1", 0, **CHIP, **options)


def address(server: Spad512Server) -> str:
    return f"spad512://127.0.0.1:{server.port}"


def calibrate(out: Path) -> None:
    with camera(scenes="dark") as capped, camera(scenes="flat", ppp_per_frame=0.5) as lit:
        command = "calibrate", address(capped), "--flat", address(lit), "--out", str(out)
        subprocess.run([sys.executable, "-m", "photonpipe", *command], stdin=subprocess.DEVNULL, check=True)


def report(name: str, decisions: Iterable[photonpipe.Decision], truths: np.ndarray, ppp_per_frame: float) -> None:
    labels, frames = np.transpose([(-1 if d.label is None else d.label, d.frames) for d in decisions])
    errors = int((labels != truths).sum())
    low, high = error_interval(errors, len(truths))
    print(
        f"| {name} | {errors / len(truths):.2%} ({low:.2%} to {high:.2%}) "
        f"| {frames.mean():.1f} | {frames.mean() * ppp_per_frame:.3f} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--split", default="test", choices=["train", "test"])
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--model", default="mnist")
    parser.add_argument("--bin", type=int, default=2, help="Sensor pixels along one pixel of a digit.")
    parser.add_argument(
        "--ppp-per-frame", type=float, nargs="+", default=[0.16, 0.08, 0.04], help="Falling on a sensor pixel."
    )
    arguments = parser.parse_args()
    binning, truths = arguments.bin, load_scenes(arguments.data, arguments.split).labels[: arguments.trials]
    scenes = {"scenes": arguments.data, "split": arguments.split, "scale": binning}
    test = {"error": 0.02, "trials": len(truths), "bin": binning}
    placed, roi = {**scenes, "place": "40,24"}, (40, 24, 28 * binning, 28 * binning)

    with tempfile.TemporaryDirectory() as folder:
        calibrate(measured := Path(folder, "calibration.h5"))
        print("| Sensor | Error (95% interval) | Mean frames | Mean PPP falling on a digit's pixel |")
        with photonpipe.open("emulator", **scenes | {"scale": 1}) as source:
            report("Reference", photonpipe.run(source, arguments.model, **test | {"bin": 1}), truths, 0.0025)
        for light in arguments.ppp_per_frame:
            falling = light * binning**2
            with photonpipe.open(
                "emulator", **scenes, height=roi[2], width=roi[3], ppp_per_frame=light / 4, block_frames=8
            ) as source:
                report(f"Ideal at {light / 4}", photonpipe.run(source, arguments.model, **test), truths, falling / 4)
            with (
                camera(**placed, ppp_per_frame=light) as server,
                photonpipe.open(address(server), trigger="external", burst_frames=8) as source,
            ):
                decisions = photonpipe.run(source, arguments.model, roi=roi, calibration=measured, **test)
                report(f"SPAD512 at {light}", decisions, truths, falling)


if __name__ == "__main__":
    main()
