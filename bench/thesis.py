"""The thesis's comparison on MNIST in both regimes, beside the shipped `mnist`, and its sensitivity to sensor noise.

python bench/thesis.py MNIST_FOLDER OUT_FOLDER

It trains six LeNets, and resumes from the checkpoints in OUT_FOLDER. Weights, thresholds and bounds come from three
separate parts of the training set. It writes thesis_lenet.onnx and thesis.png there, and prints the tables.
"""

import argparse
from pathlib import Path

import msgspec
import numpy as np
import onnx
from accuracy import REFERENCE_PPP, Result, curve, decide, light_for
from matplotlib.figure import Figure
from thesis_networks import LEVELS_PPP, train_lenet

from photonpipe import Classifier
from photonpipe.kernels import I64
from photonpipe.model.graph import open_session
from photonpipe.model.metadata import METADATA_KEY, Metadata, Thresholds
from photonpipe.training.data import read_images
from photonpipe.training.examples import Images
from photonpipe.training.guarantee import error_bound
from photonpipe.training.thresholds import Frontier, Traces, exposure_for, fit_frontier
from photonpipe.training.trials import best_log_odds

CERTIFYING, FITTING, LEARNING = np.split(np.arange(60_000), [10_000, 15_000])
LOOKS_PPP = np.geomspace(LEVELS_PPP[0], LEVELS_PPP[-1], 50)
NOISES = {
    "None added": {},
    "Dark current 10% of white": {"dark_share": 0.1},
    "Dark current 20% of white": {"dark_share": 0.2},
    "Read noise 0.13 e-": {"read_noise": 0.13},
    "Read noise 0.15 e-": {"read_noise": 0.15},
    "Fixed-pattern noise 10%": {"gain_spread": 0.1},
    "Fixed-pattern noise 30%": {"gain_spread": 0.3},
}

Contender = list[onnx.ModelProto]
"""One network, or a specialist for each level."""


def train_all(images: Images, out: Path, epochs: int) -> dict[str, Contender]:
    """A specialist sees as many images at its level as the WaldNet does."""
    waldnet = train_lenet(images, LEARNING, LEVELS_PPP, epochs, out / "waldnet.checkpoint", adapts=True)
    rate = train_lenet(images, LEARNING, LEVELS_PPP, epochs, out / "rate.checkpoint")
    specialists = [train_lenet(images, LEARNING, (ppp,), epochs // 4, out / f"{ppp}.checkpoint") for ppp in LEVELS_PPP]
    return {"WaldNet": [waldnet], "Rate": [rate], "Ensemble": specialists, "Photopic": specialists[-1:]}


def trace(contenders: dict[str, Contender], images: Images, chosen: I64, seed: int) -> dict[str, Traces]:
    """All see the same photons. The ensemble asks the specialist that is nearest in log PPP."""
    rng = np.random.default_rng(seed)
    sessions = {name: list(map(open_session, networks)) for name, networks in contenders.items()}
    scores = {name: np.empty((len(chosen), len(LOOKS_PPP), 10), np.float32) for name in contenders}
    for part in np.array_split(np.arange(len(chosen)), -(-len(chosen) // 50)):
        rates = images.rates(images.images[chosen[part]]).transpose(0, 3, 1, 2)
        counts = np.zeros(rates.shape, np.float32)
        for look, (ppp, step) in enumerate(zip(LOOKS_PPP, np.diff(LOOKS_PPP, prepend=0), strict=True)):
            counts += rng.poisson(step * rates)
            inputs = {"counts": counts, "exposure": np.full(len(part), ppp, np.float32)}
            for name, each in sessions.items():
                session = each[min(round(np.log10(ppp / LEVELS_PPP[0])), len(each) - 1)]
                scores[name][part, look] = session.run(None, inputs)[0]
    truths = images.labels[chosen, None]
    return {
        name: Traces(LOOKS_PPP, best_log_odds(each), each.argmax(axis=2) != truths) for name, each in scores.items()
    }


def free_response(frontier: Frontier, traces: Traces) -> list[Result]:
    results = []
    for position in frontier.spread(80):
        stops = traces.stops(frontier.knots, frontier.at(position))
        errors, ppp = traces.wrong[np.arange(len(stops)), stops].sum(), LOOKS_PPP[stops]
        results.append(Result(len(stops), int(errors), float(ppp.mean()), float(np.median(ppp))))
    return results


def write_model(network: onnx.ModelProto, frontier: Frontier, fitted: Traces, certified: Traces, path: Path) -> None:
    family, trials = [], len(certified.wrong)
    for thresholds in map(frontier.at, frontier.spread(80)):
        error, mean_ppp = fitted.outcome(frontier.knots, thresholds)
        bound = error_bound(round(certified.outcome(frontier.knots, thresholds)[0] * trials), trials)
        family.append(Thresholds(log_odds=thresholds.tolist(), error=error, mean_exposure=mean_ppp, error_bound=bound))
    metadata = Metadata(
        labels=tuple("0123456789"),
        has_nothing=False,
        clock="ppp",
        looks=LOOKS_PPP.tolist(),
        knots=frontier.knots.tolist(),
        family=tuple(family),
        default_error=max(0.01, family[0].error_bound),
        frame_limit=10_000_000,
        notes={"made": "bench/thesis.py", "credit": "MNIST: LeCun, Cortes and Burges. WaldNet: Chen and Perona."},
    )
    onnx.helper.set_model_props(network, {METADATA_KEY: msgspec.json.encode(metadata).decode()})
    onnx.save(network, path)


def plot(fixed: dict[str, list[Result]], free: dict[str, list[Result]], path: Path) -> None:
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    titles = "Interrogation: a fixed exposure", "Free response: stopping when sure"
    for axes, curves, title in zip(figure.subplots(1, 2, sharey=True), (fixed, free), titles, strict=True):
        for name, results in curves.items():
            points = sorted((result.mean_ppp, 100 * result.error) for result in results)
            axes.loglog(*zip(*points, strict=True), label=name)
        axes.set(title=title, xlabel="Mean photons a white pixel (PPP)", ylabel="Test error (%)", xlim=(0.18, 250))
        axes.grid(alpha=0.3)
        axes.label_outer()
    axes.legend()
    figure.savefig(path, dpi=100)


def main(data: Path, out: Path, epochs: int) -> None:
    out.mkdir(exist_ok=True)
    training, test = read_images(data, "train"), read_images(data, "test")
    contenders = train_all(training, out, epochs)
    fitted = trace(contenders, training, FITTING, 1)
    frontiers = {name: fit_frontier(traces) for name, traces in fitted.items()}
    waldnet = out / "thesis_lenet.onnx"
    certified = trace({"WaldNet": contenders["WaldNet"]}, training, CERTIFYING, 2)["WaldNet"]
    write_model(contenders["WaldNet"][0], frontiers["WaldNet"], fitted["WaldNet"], certified, waldnet)

    count = len(test.labels)
    tested = trace(contenders, test, np.arange(count), 3)
    free = {name: free_response(frontiers[name], traces) for name, traces in tested.items()}
    fixed = {
        name: [Result(count, errors, ppp, ppp) for errors, ppp in zip(traces.wrong.sum(axis=0), LOOKS_PPP, strict=True)]
        for name, traces in tested.items()
    }
    at_once = Classifier("mnist", exposure_frames=4)
    fixed["mnist"] = [decide(at_once, data, ppp_per_frame=ppp / 4, bit_depth=8) for ppp in np.geomspace(0.22, 220, 10)]
    free["mnist"] = curve("mnist", data, (0, 0.007, 0.008, 0.009, 0.01, 0.011, 0.013, 0.016, 0.02, 0.03, 0.05, 0.1))
    plot(fixed, free, out / "thesis.png")

    print("| Model | Error at 0.22 / 2.2 / 220 PPP | Fixed PPP for 1% | Stopping |\n| --- | --- | --- | --- |")
    for name, results in fixed.items():
        ppp, errors = [result.mean_ppp for result in results], [100 * result.error for result in results]
        levels = " / ".join(f"{error:.2f}" for error in np.interp(np.log([0.22, 2.2, 220]), np.log(ppp), errors))
        print(f"| {name} | {levels}% | {exposure_for(1, ppp, errors):.3g} | {light_for(0.01, free[name])} |")
    on_runtime = curve(waldnet, data, (0.008, 0.009, 0.01, 0.011, 0.012, 0.014, 0.017))
    print(f"\nThe WaldNet on photonpipe's runtime, at {REFERENCE_PPP} PPP a frame:", light_for(0.01, on_runtime))

    print("\n| Noise, at --error 0.02 | WaldNet | mnist |\n| --- | --- | --- |")
    classifiers = [Classifier(model, error=0.02) for model in (waldnet, "mnist")]
    for name, sensor in NOISES.items():
        print(f"| {name} | {' | '.join(str(decide(each, data, **sensor)) for each in classifiers)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--epochs", type=int, default=60)
    main(**vars(parser.parse_args()))
