"""From labelled examples to a graph with trained weights."""

import math
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import torch

from ..kernels import I64
from .examples import Examples, Images
from .learning import BATCH, FINISHING, Budget, Learner, learn
from .networks import WIDE_WEIGHTS, Caution, Cautious, Deep, Mirrored, Stages, Wide, export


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
    caution = None if large else _caution(examples, chosen)
    if large:
        stages = Stages({"fast": Deep(examples.shape, outputs, large=True)})
    else:
        wide = Wide(examples.mean_counts(chosen), outputs)
        stages = Stages({"fast": wide, "confirm": Deep(examples.shape, outputs, large=False)})
    budget = replace(budget, finishing=FINISHING if caution else 0.0)
    # Resuming with another division would certify on examples that the weights have seen.
    learner = Learner(stages, budget, checkpoint, f"{examples.digest()} {zlib.crc32(chosen.data):08x} {large} {seed}")
    learn(stages, caution, learner, examples, chosen, seed, show)
    if caution:
        stages["confirm"] = Cautious(stages["confirm"], caution)
    if large and isinstance(examples, Images) and examples.mirror:
        stages["fast"] = Mirrored(stages["fast"])
    return export(stages, examples.shape), learner.spent[0] * BATCH / len(chosen)


def _caution(examples: Examples, chosen: I64) -> Caution | None:
    darker, outputs = examples.darker(), len(examples.class_names) + 1
    if darker is None or outputs * math.prod(examples.shape) > WIDE_WEIGHTS:
        return None
    usual_counts, darker_counts = np.ones((2, outputs, *examples.shape))
    for label in np.unique(examples.labels[chosen]):
        members = chosen[examples.labels[chosen] == label]
        usual_counts[label], darker_counts[label] = examples.mean_counts(members), darker.mean_counts(members)
    return Caution(usual_counts, darker_counts)


def fast_stage(proto: onnx.ModelProto) -> onnx.ModelProto:
    """The graph without its `confirm` output."""
    return onnx.utils.Extractor(proto).extract_model(["counts", "exposure"], ["fast"])
