"""The two networks, from (counts, photons counted) to log posteriors, and their export to ONNX."""

import copy
import io
import itertools
import warnings

import onnx
import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from ..kernels import F64
from ..sources.block import Shape

WIDE_WEIGHTS = 1 << 21
"""The most weights in the wide network's first layer, which narrows to fit a large sensor."""


def _spread(exposure: Tensor, pixels: int) -> Tensor:
    """About the norm of the centred counts: shot noise adds n to its square, and the scene n^2 / pixels."""
    return torch.sqrt(1 + exposure * (1 + exposure / pixels))


def _depth(exposure: Tensor, pixels: int) -> Tensor:
    """Log photons a pixel, bounded above so that an exposure past the training's changes nothing."""
    return torch.log((exposure + 1) / (exposure / 64 + pixels)) / 2 + 0.5


class _Centred(nn.Module):
    """W (N - n m) = (W - W m 1') N, since the exposure n is the sum of the counts N. So centring costs nothing."""

    shares: Tensor

    def __init__(self, mean_counts: F64) -> None:
        super().__init__()
        self.register_buffer("shares", torch.tensor(mean_counts / mean_counts.sum()).float().permute(2, 0, 1).flatten())

    def forward(self, weight: Tensor) -> Tensor:
        return weight - (weight @ self.shares)[:, None]


class Wide(nn.Module):
    """Nearly all its weights act on raw counts, so a photon costs one row. Exposure scales and shifts that layer."""

    def __init__(self, mean_counts: F64, outputs: int) -> None:
        super().__init__()
        self.pixels = mean_counts.size
        width = min(512, max(64, WIDE_WEIGHTS // self.pixels // 16 * 16))
        narrow = min(128, max(32, -(-outputs // 16) * 16))
        self.first = nn.Linear(self.pixels, width, bias=False)
        parametrize.register_parametrization(self.first, "weight", _Centred(mean_counts))
        self.clock = nn.Sequential(nn.Linear(1, 8), nn.Tanh())
        self.scale, self.shift = nn.Linear(8, width), nn.Linear(8, width)
        for parameter in (*self.scale.parameters(), *self.shift.parameters()):
            nn.init.zeros_(parameter)
        self.head = nn.Sequential(
            nn.ReLU(),
            *_dense(width, narrow),
            *_dense(narrow, narrow),
            nn.Linear(narrow, outputs),
        )

    def forward(self, counts: Tensor, exposure: Tensor) -> Tensor:
        exposure = exposure[:, None]
        clock = self.clock(_depth(exposure, self.pixels))
        scale = (1 + self.scale(clock)) * (0.5 * self.pixels**0.5 / _spread(exposure, self.pixels))
        logits: Tensor = self.head(self.first(counts.flatten(1)) * scale + self.shift(clock))
        return logits


class Deep(nn.Module):
    """A convolutional network that sees the normalised counts, and the exposure as one more channel."""

    def __init__(self, shape: Shape, outputs: int, *, large: bool) -> None:
        super().__init__()
        height, width, channels = shape
        self.pixels = height * width * channels
        self.blank = nn.Buffer(torch.zeros(1, 1, height, width), persistent=False)
        layers = (
            _large_layers(channels + 1, max(height, width)) if large else _small_layers(channels + 1, height, width)
        )
        self.features = nn.Sequential(*layers, nn.Flatten())
        with torch.no_grad():
            features = self.features.eval()(torch.zeros(1, channels + 1, height, width)).shape[1]
        self.head = nn.Sequential(*_dense(features, 128), nn.Linear(128, outputs))

    def forward(self, counts: Tensor, exposure: Tensor) -> Tensor:
        exposure = exposure[:, None, None, None]
        image = (counts - exposure / self.pixels) * (self.pixels**0.5 / _spread(exposure, self.pixels))
        planes = torch.cat([image, _depth(exposure, self.pixels) + self.blank], 1)
        if self.training:
            planes = planes.contiguous(memory_format=torch.channels_last)
        logits: Tensor = self.head(self.features(planes))
        return logits


class Caution(nn.Module):
    """Lowers the leading class's log odds by up to 2 nats, as far as the photons suggest many dark counts.

    Those hurry the clock towards lower thresholds and tell nothing, which would double the error. At 2 nats or less,
    the order of the classes never changes.
    """

    def __init__(self, usual_counts: F64, darker_counts: F64) -> None:
        """Each is the mean (H, W, C) image of every output."""
        super().__init__()
        usual, darker = (torch.tensor(each).permute(0, 3, 1, 2).flatten(1) for each in (usual_counts, darker_counts))
        ratios = darker / darker.sum(1, keepdim=True) / (usual / usual.sum(1, keepdim=True))
        self.log_ratios = nn.Buffer(ratios.log().T.float().contiguous())

    def forward(self, counts: Tensor, logits: Tensor) -> Tensor:
        posteriors = logits.softmax(1)
        log_ratio = (posteriors * (counts.flatten(1) @ self.log_ratios)).sum(1, keepdim=True)
        return logits - 2 * torch.sigmoid(log_ratio - 1) * posteriors


class Cautious(nn.Module):
    def __init__(self, network: nn.Module, caution: Caution) -> None:
        super().__init__()
        self.network, self.caution = network, caution

    def forward(self, counts: Tensor, exposure: Tensor) -> Tensor:
        logits: Tensor = self.caution(counts, self.network(counts, exposure))
        return logits


class Mirrored(nn.Module):
    """The mean of a network's logits for the image and for its mirror image."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, counts: Tensor, exposure: Tensor) -> Tensor:
        logits: Tensor = self.network(torch.cat([counts, counts.flip(3)]), torch.cat([exposure, exposure]))
        return logits.reshape(2, -1, logits.shape[1]).mean(0)


def _dense(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU()]


def _conv(inputs: int, outputs: int, size: int = 3, stride: int = 1, *, padded: bool = True) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2 * padded, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


def _small_layers(channels: int, height: int, width: int) -> list[nn.Module]:
    """2.7 million multiply-adds at 28x28, so that a confirmation is cheap."""
    layers, channels = _conv(channels, 32, 5, 2), 32
    sides = [-(-height // 2), -(-width // 2)]
    while max(sides) > 8:
        layers += _conv(channels, 64, stride=2)
        channels, sides = 64, [-(-side // 2) for side in sides]
    padded = min(sides) < 5
    return [*layers, *_conv(channels, 64, padded=padded), *_conv(64, 96, padded=padded)]


def _large_layers(channels: int, side: int) -> list[nn.Module]:
    """Pairs of convolutions, each halving the image, down to 4x4 or less."""
    layers = [*_conv(channels, 64, 5, 2), *_conv(64, 64)]
    halvings = max(1, (side - 1).bit_length() - 3)
    for inputs, outputs in itertools.pairwise([64, *[128] * (halvings - 1), 160]):
        layers += [*_conv(inputs, outputs, stride=2), *_conv(outputs, outputs)]
    return [*layers, nn.AdaptiveAvgPool2d(1)]


class Stages(nn.ModuleDict):
    """Networks by the name of their output: `fast`, and perhaps `confirm`."""

    def forward(self, counts: Tensor, exposure: Tensor) -> tuple[Tensor, ...]:
        precision = torch.float32 if self.training else None
        return tuple(network(counts, exposure).log_softmax(1, dtype=precision) for network in self.values())


def export(stages: Stages, shape: Shape) -> onnx.ModelProto:
    """The graph, with batch norms and centring folded into the weights."""
    stages = copy.deepcopy(stages).cpu().eval()
    for module in list(stages.modules()):
        if isinstance(module, Wide):
            folded = nn.Linear(module.pixels, module.first.out_features, bias=False)
            folded.weight.data, module.first = module.first.weight.detach(), folded
        if isinstance(module, nn.Sequential):
            for index, (linear, norm) in enumerate(itertools.pairwise(list(module))):
                if isinstance(linear, nn.Linear) and isinstance(norm, nn.BatchNorm1d):
                    module[index], module[index + 1] = nn.utils.fuse_linear_bn_eval(linear, norm), nn.Identity()
    height, width, channels = shape
    names = ["counts", "exposure", *stages]
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # The tracing exporter is deprecated, but alone writes opset 17.
        torch.onnx.export(
            stages,
            (torch.zeros(1, channels, height, width), torch.ones(1)),
            file,  # type: ignore[arg-type]
            input_names=names[:2],
            output_names=names[2:],
            dynamic_axes={name: {0: "batch"} for name in names},
            opset_version=17,
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())
