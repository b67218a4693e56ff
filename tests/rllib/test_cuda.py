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
from tests.rllib.on_track import config

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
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


@pytest.mark.parametrize("device", DEVICES)
def test_a_training_run(device, tmp_path):
    policies = []
    for gpus in 0, int(device == "cuda"):
        overrides = {
            "resources.gpus_per_learner": gpus,
            "algorithm.precision": "float64",
            "stop.env_steps": 195,
        }
        algo = config(folder := tmp_path / str(len(policies)), overrides).build_algo()
        while not algo.done:
            assert algo.train()["worst_margin"] >= 0
        algo.stop()
        policies.append(load_policy(folder))
    assert algo.learner_group._learner.trainer.policy.tensor(np.zeros(1)).device.type == device
    states = np.random.default_rng(0).uniform(-2, 2, (100, 2))
    np.testing.assert_allclose(policies[1].probs(states), policies[0].probs(states), atol=1e-3)
    assert policies[1].point_margins().min() >= -1e-6
