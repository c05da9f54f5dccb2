"""How often the hot-pixel guard stops clean scenes, and how much gets past it on a hot sensor.

python bench/guard_alarms.py --data MNIST_FOLDER [--data FASHION_FOLDER ...]
"""

import argparse
from contextlib import suppress

import numpy as np

import photonpipe
from photonpipe.errors import CalibrationError
from photonpipe.inputs.scenes import load_scenes
from photonpipe.pixelmap.guard import Guard, roughness
from photonpipe.pixelmap.mapping import Mapping, build_pixel_map
from photonpipe.sources.source import Stop

WHITE_PPP = 0.0025
HOT_SENSORS = (0, 0), (0.05, 1), (0.05, 2), (0.05, 3), (0.05, 10), (0.05, 400), (1 / 784, 10), (1 / 784, 400)
"""The share of pixels that are hot, and their rate over a white pixel's."""


def false_alarms(path: str, trial_frames: int) -> tuple[float, int, int]:
    """Each test scene alone, which is the roughest case, against the roughness of the training scenes."""
    limit = roughness(0.03 + 0.97 / 255 * load_scenes(path, "train").images.astype(np.float32))
    alarms = 0
    with photonpipe.open("emulator", scenes=path, trial_frames=trial_frames) as source:
        sensor = source.sensor
        pixel_map = build_pixel_map(sensor.shape, sensor.shape, Mapping())
        for trial in range(sensor.trials):
            guard = Guard(sensor, pixel_map, limit)
            try:
                while not (block := source.read(60)).last:
                    guard.inspect(block)
            except CalibrationError:
                alarms += 1
                source.control(Stop(trial, 0))
                while not source.read(60).last:
                    pass
    return limit, alarms, sensor.trials


def escapes(path: str, share: float, level: float, seed: int, trials: int) -> tuple[int, int]:
    """The answers, and the wrong ones, that go out before the guard stops a sensor which says nothing of itself."""
    scenes, rng = load_scenes(path), np.random.default_rng(seed)
    shown = rng.choice(len(scenes.images), trials, replace=False)
    rates = 0.03 + 0.97 / 255 * scenes.images[shown]
    rates.reshape(trials, -1)[:, rng.choice(784, round(share * 784), replace=False)] += level
    answers = wrong = 0
    with photonpipe.open("emulator", rates=WHITE_PPP * rates, block_frames=16) as source, suppress(CalibrationError):
        for decision, truth in zip(
            photonpipe.run(source, "mnist-fast", trials=trials), scenes.labels[shown], strict=True
        ):
            answers, wrong = answers + 1, wrong + (decision.label != truth)
    return answers, wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", action="append", required=True, help="Scenes with a test split. MNIST comes first.")
    parser.add_argument("--sensors", type=int, default=10)
    parser.add_argument("--trials", type=int, default=500)
    arguments = parser.parse_args()
    for path in arguments.data:
        limit, alarms, scenes = false_alarms(path, trial_frames=20_000)
        print(f"{path}: roughness {limit:.2f}, {alarms} false alarms in {scenes:,} scenes")
    print("| Hot pixels | Over white | Runs stopped | Answers a run (median) | Wrong, of all answers |")
    for share, level in HOT_SENSORS:
        runs = [escapes(arguments.data[0], share, level, seed, arguments.trials) for seed in range(arguments.sensors)]
        answers, wrong = np.transpose(runs)
        mistakes = f"{wrong.sum()} of {answers.sum():,}"
        stopped = f"{(answers < arguments.trials).sum()} of {arguments.sensors}"
        print(f"| {round(share * 784)} | {level} | {stopped} | {np.median(answers):g} | {mistakes} |")


if __name__ == "__main__":
    main()
