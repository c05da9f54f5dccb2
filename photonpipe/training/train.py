"""From labelled examples to a graph with trained weights."""

import zlib
from collections.abc import Callable
from pathlib import Path

import onnx
import torch

from ..kernels import I64
from .examples import Examples
from .learning import BATCH, Budget, Learner, learn
from .networks import Deep, Stages, Wide, export


def train_graph(
    examples: Examples,
    chosen: I64,
    *,
    large: bool,
    budget: Budget,
    checkpoint: Path,
    seed: int,
    show: Callable[[float], None],
) -> tuple[onnx.ModelProto, float]:
    """The graph, and the epochs that it had. It resumes from `checkpoint` if that exists."""
    torch.manual_seed(seed)
    outputs = len(examples.class_names) + 1
    if large:
        stages = Stages({"fast": Deep(examples.shape, outputs, large=True)})
    else:
        wide = Wide(examples.mean_counts(chosen), outputs)
        stages = Stages({"fast": wide, "confirm": Deep(examples.shape, outputs, large=False)})
    # Resuming with another division would certify on examples that the weights have seen.
    learner = Learner(stages, budget, checkpoint, f"{examples.digest()} {zlib.crc32(chosen.data):08x} {large} {seed}")
    learn(stages, learner, examples, chosen, seed, show)
    return export(stages, examples.shape), learner.spent[0] * BATCH / len(chosen)


def fast_stage(proto: onnx.ModelProto) -> onnx.ModelProto:
    """The graph without its `confirm` output."""
    return onnx.utils.Extractor(proto).extract_model(["counts", "exposure"], ["fast"])
