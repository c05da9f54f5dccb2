"""The thesis's LeNet for MNIST: as a WaldNet, and as its photopic, rate and ensemble baselines.

This is a re-implementation from the thesis's description. Every network is told the light level.
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from scipy.interpolate import PchipInterpolator
from torch import Tensor, nn

from photonpipe.cli.modelling import progress_bars
from photonpipe.kernels import I64
from photonpipe.training.examples import Images
from photonpipe.training.learning import BATCH, Budget, Learner
from photonpipe.training.light import expose
from photonpipe.training.networks import Stages, export

LEVELS_PPP = (0.22, 2.2, 22.0, 220.0)
FILTERS = 20


class LeNet(nn.Module):
    """With `adapts`, each level has a batch norm of its own after the first convolution, and PCHIP runs between them.

    The thesis also takes the mean rate off the input. Here the batch norm does that, since no image is padded.
    """

    def __init__(self, *, adapts: bool) -> None:
        super().__init__()
        self.first = nn.Conv2d(1, FILTERS, 5, bias=False)
        self.norms = nn.ModuleList(nn.BatchNorm2d(FILTERS) for _ in range(len(LEVELS_PPP) if adapts else 1))
        self.rest = nn.Sequential(
            *(nn.MaxPool2d(2), nn.Conv2d(FILTERS, 50, 5, bias=False), nn.BatchNorm2d(50), nn.MaxPool2d(2)),
            *(nn.Flatten(), nn.Linear(800, 500, bias=False), nn.BatchNorm1d(500), nn.ReLU(), nn.Linear(500, 10)),
        )

    def forward(self, counts: Tensor, exposure: Tensor) -> Tensor:
        if self.training:  # The batch comes in equal parts, one for each norm.
            parts = (counts / exposure[:, None, None, None]).chunk(len(self.norms))
            return self.rest(torch.cat([norm(self.first(part)) for norm, part in zip(self.norms, parts, strict=True)]))
        exposure = exposure[:, None]
        along = (torch.log(exposure / LEVELS_PPP[0]) / np.log(10) - torch.arange(3.0)).clamp(0, 1)
        powers = torch.cat([along * along * along, along * along, along], 1)
        alpha, beta = ((powers @ cubics + start) for cubics, start in self.curves)
        return self.rest(self.first(counts) * (alpha / exposure)[:, :, None, None] + beta[:, :, None, None])

    @torch.no_grad()
    def interpolate(self) -> None:
        """The norms' scales and shifts over log PPP: their value at the first level, and a cubic for each decade."""
        scales = torch.stack([norm.weight / (norm.running_var + norm.eps).sqrt() for norm in self.norms])
        shifts = torch.stack([n.bias - n.running_mean * scale for n, scale in zip(self.norms, scales, strict=True)])
        self.curves = []
        for values in scales.cpu().expand(4, -1), shifts.cpu().expand(4, -1):
            cubics = PchipInterpolator(range(4), values.numpy()).c[:3].reshape(9, FILTERS)
            self.curves.append((torch.tensor(cubics).float(), values[0].clone()))


def train_lenet(
    images: Images, chosen: I64, levels_ppp: tuple[float, ...], epochs: int, checkpoint: Path, *, adapts: bool = False
) -> onnx.ModelProto:
    """Cross-entropy on fresh photons at these levels, with the optimiser and the jitter of photonpipe's own models."""
    torch.manual_seed(0)
    network = LeNet(adapts=adapts).to(memory_format=torch.channels_last)
    learner = Learner(network, Budget(epochs * len(chosen)), checkpoint, f"{levels_ppp} {epochs} {adapts}")
    ppp = np.repeat(levels_ppp, BATCH // len(levels_ppp))
    dark, zeros = np.full(BATCH, images.dark_share), np.zeros(BATCH)

    def loss_of(step: int, progress: float) -> Tensor:
        rng = np.random.default_rng(step)
        batch = rng.choice(chosen, BATCH)
        photons = ppp * images.rates(images.images[batch]).sum(axis=(1, 2, 3))
        counts = expose(images.images[batch], images.affines(BATCH, progress, rng), dark, zeros, photons, zeros, rng)
        arrays = counts.transpose(0, 3, 1, 2), ppp.astype(np.float32), images.labels[batch]
        *inputs, truth = (torch.from_numpy(array).to(learner.device) for array in arrays)
        return nn.functional.cross_entropy(network(*inputs), truth)

    with progress_bars() as bars:
        task = bars.add_task(checkpoint.stem, total=1)
        learner.run(loss_of, lambda done: bars.update(task, completed=done))
    network.interpolate()
    return export(Stages({"fast": network}), images.shape)
