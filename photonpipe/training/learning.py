"""The training loop: fresh photons in every batch, within a budget, with checkpoints."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import torch
from torch import Tensor, nn

from ..errors import InputError
from ..kernels import F64, I64, Bools
from .examples import FLAT, Examples
from .networks import Caution, Stages

BATCH = 256
LEARNING_RATE = 4e-3
FINISHING = 0.1
FINISHING_RATE = 0.25
NOTHING_SHARE = 0.07
FEWEST_PHOTONS = 4
CHECKPOINT_S = 30
CHECKPOINT_VERSION = 1


@dataclass(frozen=True)
class Budget:
    """Training ends at whichever runs out first. Only a run that ends on `samples` repeats exactly."""

    samples: int
    seconds: float = float("inf")
    finishing: float = 0.0
    """The length of a second, gentler cycle of the learning rate, beside the first's 1. Both fit in the budget."""


def _cycle(progress: float) -> float:
    return min(0.05 + progress / 0.02, 1, (1 - progress) / 0.8)


class Exposures:
    """Draws most exposures near the one at which the error levels off, since trials stop around there."""

    def __init__(self, limit: float) -> None:
        self.log_rungs = np.linspace(np.log(FEWEST_PHOTONS), np.log(limit), 24)
        self.tally = np.zeros((2, len(self.log_rungs)))
        """Recent mistakes and samples at each rung."""

    def draw(self, size: int, rng: np.random.Generator) -> F64:
        low, high = self.log_rungs[[0, -1]]
        anywhere, near = rng.uniform(low, high, size), rng.normal(self.log_typical(), 0.8, size)
        return np.exp(np.where((rng.random(size) < 0.2) | (near < low) | (near > high), anywhere, near))

    def log_typical(self) -> float:
        errors = (self.tally[0] + 0.5) / (self.tally[1] + 1)
        floor = errors[-4:].mean()
        return float(self.log_rungs[np.argmax(errors <= floor + 0.07 * max(0, errors[0] - floor))])

    def record(self, photons: F64, wrong: Bools) -> None:
        rungs = np.abs(np.log(photons)[:, None] - self.log_rungs).argmin(axis=1)
        self.tally *= 0.998
        np.add.at(self.tally, (0, rungs), wrong)
        np.add.at(self.tally, (1, rungs), 1)


class Learner:
    """Takes optimiser steps on any network, and can be saved and resumed. `key` names all that shapes the run."""

    def __init__(self, network: nn.Module, budget: Budget, checkpoint: Path, key: str) -> None:
        self.device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
        self.network, self.budget, self.checkpoint = network.to(self.device).train(), budget, checkpoint
        self.key = f"{CHECKPOINT_VERSION} {key}"
        groups = [
            {"params": [p for p in network.parameters() if (p.ndim > 1) == decays], "weight_decay": 0.05 * decays}
            for decays in (True, False)
        ]
        self.optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99), fused=True)
        self.spent = np.zeros(2)
        """Steps and seconds."""

    @property
    def progress(self) -> float:
        """The share of the budget that is spent. A run that resumes with a larger budget goes on learning."""
        return float(min(1, max(self.spent[0] * BATCH / self.budget.samples, self.spent[1] / self.budget.seconds)))

    def run(
        self,
        loss_of: Callable[[int, float], Tensor],
        show: Callable[[float], None],
        carried: F64 | None = None,
    ) -> None:
        """Minimise `loss_of(step, progress)`, where progress passes 1 in the finishing cycle.

        `carried` is the caller's own state, which is saved and restored too.
        """
        arrays = {"spent": self.spent} | ({} if carried is None else {"carried": carried})
        if self.checkpoint.exists():
            self._load(arrays)
        saved_s = last_s = time.monotonic()
        show(self.progress)
        while self.progress < 1:
            progress = self.progress * (1 + self.budget.finishing)
            rate = _cycle(progress) if progress < 1 else FINISHING_RATE * _cycle((progress - 1) / self.budget.finishing)
            for group in self.optimiser.param_groups:
                group["lr"] = LEARNING_RATE * rate
            with torch.autocast(self.device.type, torch.bfloat16, enabled=_has_bfloat16(self.device)):
                loss = loss_of(int(self.spent[0]), progress)
            self.optimiser.zero_grad()
            loss.backward()
            self.optimiser.step()
            now_s = time.monotonic()
            self.spent += 1, (now_s - last_s) * (self.spent[0] > 0)  # The first step compiles kernels.
            last_s = now_s
            if now_s - saved_s > CHECKPOINT_S or self.progress == 1:
                self._save(arrays)
                saved_s = now_s
            show(self.progress)
        self.network.eval()

    def _save(self, arrays: dict[str, F64]) -> None:
        tensors = {f"network/{name}": value for name, value in self.network.state_dict().items()}
        for index, state in self.optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{index}/{name}": value for name, value in state.items()}
        partial = self.checkpoint.with_suffix(".partial")
        with partial.open("wb") as file:
            stored = {name: value.cpu().numpy() for name, value in tensors.items()} | arrays
            np.savez(file, allow_pickle=False, key=self.key, **stored)
        partial.replace(self.checkpoint)

    def _load(self, arrays: dict[str, F64]) -> None:
        try:
            with np.load(self.checkpoint) as file:
                stored = dict(file)
            if stored["key"] != self.key:
                raise InputError(f"{self.checkpoint}: it comes from other data or settings. Delete it to start afresh.")
        except InputError:
            raise
        except (ValueError, KeyError, EOFError, BadZipFile):
            raise InputError(f"{self.checkpoint}: the checkpoint is damaged. Delete it to start afresh.") from None
        self.network.load_state_dict({n: torch.tensor(stored[f"network/{n}"]) for n in self.network.state_dict()})
        optimiser = self.optimiser.state_dict()
        for name, value in stored.items():
            if name.startswith("optimiser/"):
                _, index, field = name.split("/")
                optimiser["state"].setdefault(int(index), {})[field] = torch.tensor(value)
        self.optimiser.load_state_dict(optimiser)
        for name, array in arrays.items():
            array[...] = stored[name]


def _has_bfloat16(device: torch.device) -> bool:
    """Where bfloat16 is emulated, it is far slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def learn(
    stages: Stages,
    caution: Caution | None,
    learner: Learner,
    examples: Examples,
    chosen: I64,
    seed: int,
    show: Callable[[float], None],
) -> None:
    """Fit the weights by cross-entropy. With two stages, `fast` learns mostly from `confirm`'s posteriors.

    `fast` must stay a chain of dense layers, so it learns the caution from them too, in the finishing cycle.
    """
    exposures = Exposures(examples.mean_counts(chosen).sum())
    nothing = len(examples.class_names)
    caution = caution and caution.to(learner.device)

    def loss_of(step: int, progress: float) -> Tensor:
        rng = np.random.default_rng([seed, step])
        photons = exposures.draw(BATCH, rng)
        empty = rng.random(BATCH) < NOTHING_SHARE
        photons[empty & (rng.random(BATCH) < 0.1)] = 0.5  # Next to no photons must read as nothing there.
        batch = np.where(empty, FLAT, rng.choice(chosen, BATCH))
        drawn = examples.counts(batch, photons, min(progress, 1), rng)
        counts = torch.from_numpy(drawn).to(learner.device).permute(0, 3, 1, 2)
        truth = torch.from_numpy(np.where(empty, nothing, examples.labels[batch])).to(learner.device)
        *students, teacher = stages(counts, counts.sum((1, 2, 3)))
        exposures.record(photons[~empty], (teacher.argmax(1) != truth).cpu().numpy()[~empty])
        loss = nn.functional.nll_loss(teacher, truth)
        taught = (caution(counts, teacher).softmax(1) if caution and progress >= 1 else teacher.exp()).detach()
        for student in students:
            loss = loss - 0.8 * (taught * student).sum(1).mean() + 0.2 * nn.functional.nll_loss(student, truth)
        return loss

    learner.run(loss_of, show, exposures.tally)
