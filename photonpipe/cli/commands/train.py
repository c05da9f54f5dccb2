"""photonpipe train"""

import math
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option

from ...errors import InputError, PhotonpipeError
from ..modelling import ModelOptions, progress_bars
from ..options import FileOptions, with_option_groups

DEFAULT_MINUTES = 5.0
DEFAULT_EPOCHS = 300


@with_option_groups
def command(
    data: Annotated[Path, Option(metavar="PATH", help="IDX, .npz, a folder with a folder a class, or a recording.")],
    options: ModelOptions,
    file_options: FileOptions,
    minutes: Annotated[
        float | None, Option(help=f"The time to spend on the weights. [default: {DEFAULT_MINUTES:g}, without --epochs]")
    ] = None,
    epochs: Annotated[
        int | None, Option(min=1, max=10**6, help=f"The most passes over the data. [default: {DEFAULT_EPOCHS}]")
    ] = None,
    large: Annotated[
        bool, Option("--large", help="For hard images: one large network at 50 exposures, in place of two stages.")
    ] = False,
    fast_out: Annotated[Path | None, Option(metavar="MODEL.onnx", help="Also certify the first stage alone.")] = None,
    jitter: Annotated[float, Option(help="How far to shift and stretch images. 0 if exact position matters.")] = 1.0,
    mirror: Annotated[bool, Option("--mirror", help="An image's mirror image has the same class.")] = False,
    hold_out: Annotated[
        tuple[int, int] | None,
        Option(min=1, metavar="CERTIFY FIT", help="The examples to hold out. [default: a sixth and a twelfth]"),
    ] = None,
    in_order: Annotated[bool, Option("--in-order", help="Hold out the first examples, not random ones.")] = False,
    trial_frames: Annotated[int | None, Option(min=1, help="Cut recordings into trials of this many frames.")] = None,
    labels: Annotated[Path | None, Option(help="The true class of each trial of a recording, one a line.")] = None,
    roi: Annotated[str | None, Option(metavar="TOP,LEFT,HEIGHT,WIDTH", help="The region of a recording.")] = None,
    bin: Annotated[int, Option(min=1, help="Sum squares of this many pixels a side of a recording.")] = 1,
    calibration: Annotated[Path | None, Option(help="Leave a recording's bad pixels out.")] = None,
) -> None:
    """Train a model on labelled images or recordings, and certify its error rate on examples that it never saw.

    If it is interrupted, the same command resumes from MODEL.onnx.checkpoint.

    Example: photonpipe train --data fashion-mnist/ --out fashion.onnx
    """
    from ...pixelmap.mapping import Mapping
    from ...stopping.goal import check_range
    from ...training import data as reading

    if find_spec("torch") is None:
        raise PhotonpipeError("training needs torch, which is not installed. Run: pip install 'photonpipe[train]'")
    check_range("--minutes", minutes, 1e-3, 1e6)
    check_range("--jitter", jitter, 0, 10)
    options.check(data)
    fast_options = None if fast_out is None else replace(options, out=fast_out, error=None)
    if fast_options and large:
        raise InputError("--fast-out: a --large model has no fast stage. Leave out one of the two.")
    if fast_options:
        fast_options.check(data, options.out)

    cutting = file_options.given() | {k: v for k, v in [("trial_frames", trial_frames), ("labels", labels)] if v}
    mapping = Mapping(roi=roi, bin=bin, calibration=calibration)
    recorded = bool(cutting) or not reading.holds_images(data)
    if not recorded and mapping != Mapping():
        raise InputError(f"{data}: --roi, --bin and --calibration are for recordings. Leave them out for images.")
    examples = (
        reading.read_recordings(data, mapping, **cutting)
        if recorded
        else reading.read_images(
            data, "train", max_ppp=options.max_ppp, dark_share=options.dark_share, jitter=jitter, mirror=mirror
        )
    )
    total = len(examples.labels)
    certifying, fitting = hold_out or (min(10_000, total // 6), min(5000, total // 12))
    held_out, chosen = reading.hold_out(
        examples,
        data,
        certifying=certifying,
        fitting=fitting,
        error=options.error,
        in_order=in_order,
        seed=options.seed,
    )
    reading.check_learnable(examples, chosen, data)

    from ...training.learning import Budget
    from ...training.train import fast_stage, train_graph

    seconds = 60 * (minutes or (math.inf if epochs else DEFAULT_MINUTES))
    budget = Budget((epochs or DEFAULT_EPOCHS) * len(chosen), seconds)
    checkpoint = options.out.with_name(f"{options.out.name}.checkpoint")
    with progress_bars() as bars:
        task = bars.add_task("Resuming" if checkpoint.exists() else "Training", total=1)
        graph, passes = train_graph(
            examples,
            chosen,
            large=large,
            budget=budget,
            checkpoint=checkpoint,
            seed=options.seed,
            show=lambda done: bars.update(task, completed=done),
        )
    how = f"photonpipe train: {passes:.0f} epochs of {len(chosen)} examples, seed {options.seed}"
    # Nothing is written until all is certified, so that an interrupted command can be repeated as it stands.
    metadata = options.certify(graph, held_out, how, scheduled=large)
    if fast_options:
        fast = fast_stage(graph)
        fast_options.write(fast, fast_options.certify(fast, held_out, how, scheduled=False), held_out)
    options.write(graph, metadata, held_out)
    checkpoint.unlink()
