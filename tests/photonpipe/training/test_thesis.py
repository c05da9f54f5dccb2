from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from scipy.interpolate import PchipInterpolator

import photonpipe
from bench.thesis_networks import LEVELS_PPP, LeNet
from photonpipe.evidence.first_layer import split_first_layer
from photonpipe.model.file import load_model
from photonpipe.training.networks import Stages, export

THESIS_LENET = Path(__file__).parents[3] / "bench/thesis_lenet.onnx"


@torch.no_grad()
@pytest.mark.parametrize("ppp", [0.22, 0.9, 22.0, 100.0])
def test_the_exported_waldnet_runs_pchip_between_its_batch_norms(ppp):
    torch.manual_seed(0)
    network = LeNet(adapts=True).eval()
    for norm in network.norms:
        for values in norm.weight, norm.bias, norm.running_mean, norm.running_var:
            values.uniform_(0.5, 1.5)
    network.interpolate()
    counts = torch.poisson(ppp * torch.rand(1, 1, 28, 28))
    zeros, ones = (np.array([norm(torch.full((1, 20, 1, 1), x)) for norm in network.norms]) for x in (0.0, 1.0))
    alpha, beta = (PchipInterpolator(np.log(LEVELS_PPP), each)(np.log(ppp)) for each in (ones - zeros, zeros))
    first = alpha * network.first(counts / ppp).numpy() + beta
    expected = network.rest(torch.tensor(first).float()).log_softmax(1).numpy()
    session = onnxruntime.InferenceSession(export(Stages({"fast": network}), (28, 28, 1)).SerializeToString())
    (scores,) = session.run(None, {"counts": counts.numpy(), "exposure": np.array([ppp], np.float32)})
    assert scores == pytest.approx(expected, abs=1e-4)


def test_the_trained_waldnet_reads_digits_through_the_sparse_convolution(tmp_path):
    assert split_first_layer(load_model(THESIS_LENET)).shape == (1, 24, 24, 20)
    with photonpipe.open("emulator") as source:
        list(
            photonpipe.run(source, photonpipe.Classifier(THESIS_LENET, error=0.02), trials=300, out=tmp_path / "run.h5")
        )
    trials = photonpipe.load_run(tmp_path / "run.h5").trials
    assert (trials["label"] != trials["truth"]).mean() < 0.05
    assert 0.0025 * trials["frames"].mean() < 1
