"""The GPU against the CPU. The tolerances are float32's, which TF32's three digits would miss."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn

from rllib_ntk import load_policy
from rllib_ntk.core.projection import project
from rllib_ntk.core.rows import Rows
from rllib_ntk.core.weights import flat_weights
from rllib_ntk.rllib.learner import without_tf32
from tests.real_gpu import needs_gpu
from tests.rllib.on_track import config

DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]  # the first keeps these tests honest without a GPU


@pytest.fixture(autouse=True)
def tf32_left_on_by_the_user():
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high")
    yield
    torch.set_float32_matmul_precision("highest")


def logits(outputs):
    return outputs


def rows_on_both(count, device):
    everyone = torch.ones(count, dtype=torch.bool)
    cells = torch.eye(3, dtype=torch.bool)[torch.randint(3, (count,))]
    rows = Rows(torch.randn(count, 8), cells, torch.ones(count).double(), ~everyone, everyone)
    return rows, rows.to(torch.device(device))


def network_with(middle):
    return nn.Sequential(nn.Linear(8, 128), middle, nn.Tanh(), nn.Linear(128, 3))


def test_tf32_is_off_during_an_update_only():
    with without_tf32():
        assert not torch.backends.cuda.matmul.allow_tf32
    assert torch.backends.cuda.matmul.allow_tf32


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("middle", [nn.Identity, nn.LayerNorm], ids=["factored", "general"])
def test_the_kernel(middle, device):
    network, (rows, moved) = network_with(middle(128)), rows_on_both(200, device)
    with without_tf32():
        expected = rows.linearise(network, logits).kernel()
        kernel = moved.linearise(network.to(device), logits).kernel()
    assert kernel.device.type == device
    torch.testing.assert_close(kernel.cpu(), expected, rtol=0, atol=1e-5 * float(expected.max()))


@pytest.mark.parametrize("device", DEVICES)
def test_the_projection(device):
    network, (rows, moved) = network_with(nn.Identity()), rows_on_both(12, device)
    there = deepcopy(network).to(device)
    with without_tf32():
        assert project(network, logits, rows).converged and project(there, logits, moved).converged
        assert (rows.miss(rows.score(there.cpu(), logits)) <= 1e-5).all()
    torch.testing.assert_close(flat_weights(there), flat_weights(network), rtol=0, atol=1e-4)


def trained(folder, overrides):
    algo = config(folder, {"algorithm.precision": "float64", "stop.env_steps": 195} | overrides).build_algo()
    while not algo.done:
        assert algo.train()["worst_margin"] >= 0
    devices = algo.workers.learners.call("apply", func=lambda learner: learner.trainer.policy.device.type)
    algo.stop()
    assert load_policy(folder).point_margins().min() >= -1e-6
    return devices, load_policy(folder).probs(np.random.default_rng(0).uniform(-2, 2, (100, 2)))


@pytest.mark.parametrize("loss", ["ppo", "off_policy"])
@pytest.mark.parametrize(
    ("learners", "gpus"),
    [(0, 0), *(pytest.param(*each, marks=needs_gpu) for each in [(0, 1), (1, 1), (2, 0.5)])],
)
def test_a_training_run(learners, gpus, loss, tmp_path, request):
    if learners:
        request.getfixturevalue("ray_session")
    settings = {"algorithm.loss": loss, "algorithm.replay_ratio": 0.1}
    resources = {"resources.learners": learners, "resources.gpus_per_learner": gpus}
    device, found = trained(tmp_path / "there", settings | resources)
    assert device == ("cuda" if gpus else "cpu")
    np.testing.assert_allclose(found, trained(tmp_path / "here", settings)[1], atol=1e-3)
