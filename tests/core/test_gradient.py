from functools import partial

import pytest
import torch
from torch import nn

from rllib_ntk.core import passes
from rllib_ntk.core.gradient import Gradient
from rllib_ntk.core.weights import trainable
from tests import networks

NETWORKS = {
    "relu": partial(networks.stack, 3, 20, 20, 4),
    "tanh, no bias": partial(networks.stack, 3, 20, 4, activation=nn.Tanh, bias=False),
    "linear": partial(networks.stack, 3, 4),
    "residual": partial(networks.Residual, 3, 4),
    "frozen": partial(networks.frozen, 3, 4),
}


@pytest.mark.parametrize("piece", [1, 4000, 10**9])
@pytest.mark.parametrize("name", NETWORKS)
def test_it_is_autograds_gradient_in_pieces_of_any_size(monkeypatch, name, piece):
    monkeypatch.setattr(passes, "PIECE", piece)
    torch.manual_seed(0)
    network, other = NETWORKS[name]().double().eval(), nn.Parameter(torch.randn(4).double())
    inputs, targets = torch.randn(230, 3).double(), torch.randn(230, 4).double()
    weights = [*trainable(network), other]

    def loss(outputs, rows):
        return (outputs * other - targets[rows]).square().sum() + len(outputs) * weights[0].square().sum()

    parts = torch.autograd.grad(loss(network(inputs), slice(None)), weights, materialize_grads=True)
    flat = Gradient(network, [other])

    for _ in range(2):
        torch.testing.assert_close(flat.of(loss, inputs), torch.cat([part.flatten() for part in parts]))
    assert not flat.of(loss, inputs[:0]).any()


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh, nn.GELU])
@pytest.mark.parametrize("count", [0, 5, 3000])
@torch.no_grad()
def test_outputs_by_hand_are_the_networks(activation, count):
    torch.manual_seed(0)
    network, inputs = networks.stack(3, 400, 50, 4, activation=activation), torch.randn(count, 3)

    torch.testing.assert_close(passes.evaluate(passes.linear_stack(network), inputs), network(inputs))


def test_a_network_with_a_hook_is_left_to_torch():
    network = networks.stack(3, 5, 4)
    network[0].register_forward_hook(lambda layer, inputs, outputs: 2 * outputs)

    assert passes.linear_stack(network) is None


def test_a_loss_may_call_the_network_itself():
    network, inputs = NETWORKS["relu"](), torch.randn(9, 3)
    flat = Gradient(network)
    usual = flat.of(lambda outputs, rows: outputs.square().sum(), inputs).clone()

    torch.testing.assert_close(flat.of(lambda _, rows: network(inputs[rows]).square().sum(), inputs), usual)


def test_a_whole_loss_sees_every_row_at_once(monkeypatch):
    monkeypatch.setattr(passes, "PIECE", 1)
    seen = []

    Gradient(NETWORKS["relu"]()).of(lambda out, rows: seen.append(rows) or out.sum(), torch.ones(99, 3), True)

    assert seen == [slice(0, 99)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_large_products_are_torchs(monkeypatch, dtype):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    torch.manual_seed(0)
    a, b = torch.randn(120, 90, dtype=dtype), torch.randn(90, 110, dtype=dtype)
    long = torch.randn(40, 3000, dtype=dtype)

    for left, right in (
        (a, b),
        (a, a.T),
        (a.T, a),
        (b.T, a.T),
        (a[:, ::2], b[::2]),
        (long[:20], long[:20].T),
        (long, long.T),
    ):
        assert len(left) * right.numel() >= passes._NUMPY_PAYS_FROM
        torch.testing.assert_close(passes.product(left, right), left @ right, rtol=1e-4, atol=1e-3)
