from functools import partial

import pytest
import torch
from torch import nn

from rllib_ntk.core import gradient, passes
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


@pytest.mark.parametrize("piece", [1, 200, 10**9])
@pytest.mark.parametrize("name", NETWORKS)
def test_it_is_autograds_gradient_in_pieces_of_any_size(monkeypatch, name, piece):
    monkeypatch.setattr(gradient, "PIECE", piece)
    torch.manual_seed(0)
    network, other = NETWORKS[name]().double().eval(), nn.Parameter(torch.randn(4).double())
    inputs, targets = torch.randn(23, 3).double(), torch.randn(23, 4).double()
    weights = [*trainable(network), other]

    def loss(outputs, rows):
        return (outputs * other - targets[rows]).square().sum() + len(outputs) * weights[0].square().sum()

    parts = torch.autograd.grad(loss(network(inputs), slice(None)), weights, materialize_grads=True)
    flat = Gradient(network, [other])

    for _ in range(2):
        torch.testing.assert_close(flat.of(loss, inputs), torch.cat([part.flatten() for part in parts]))
    assert not flat.of(loss, inputs[:0]).any()


def test_a_whole_loss_sees_every_row_at_once(monkeypatch):
    monkeypatch.setattr(gradient, "PIECE", 1)
    seen = []

    Gradient(NETWORKS["relu"]()).of(lambda out, rows: seen.append(rows) or out.sum(), torch.ones(9, 3), True)

    assert seen == [slice(0, 9)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_large_products_are_torchs(dtype):
    torch.manual_seed(0)
    a, b = torch.randn(120, 90, dtype=dtype), torch.randn(90, 110, dtype=dtype)

    for left, right in (a, b), (a, a.T), (a.T, a), (b.T, a.T), (a[:, ::2], b[::2]):
        assert len(left) * right.numel() >= passes._NUMPY_PAYS_FROM
        torch.testing.assert_close(passes.product(left, right), left @ right, rtol=1e-4, atol=1e-4)
