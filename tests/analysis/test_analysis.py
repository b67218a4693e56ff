import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces

from rllib_ntk import InputError, analysis
from tests.proof_policies import linear_policy, random_policy

RNG = np.random.default_rng(0)
VISITED, UNVISITED = RNG.uniform(-1, 1, (7, 2)), RNG.uniform(-1, 1, (4, 2))
COLUMNS, RETURNS = RNG.integers(3, size=7), RNG.normal(size=7)
BATCH, LR = (VISITED, COLUMNS - 1, RETURNS), 1e-6


@pytest.fixture(params=[{}, {"activation": "tanh"}, {"rbf": 3}], ids=["relu", "tanh", "rbf"])
def policy(request):
    policy = random_policy(actions=spaces.Discrete(3, start=-1), precision="float64", **request.param)
    policy.network.encoder.scale *= torch.tensor([0.3, 2.0])
    return policy


def probabilities(policy, states):
    return policy.outputs(np.float32(states)).softmax(1)


def stepped(policy, returns=RETURNS):
    policy = copy.deepcopy(policy)
    (-probabilities(policy, VISITED)[range(7), COLUMNS].log() @ torch.tensor(returns)).backward()
    torch.optim.SGD(policy.parameters(), LR).step()
    return policy


@pytest.mark.parametrize("at", [None, UNVISITED], ids=["visited", "unvisited"])
def test_the_predicted_change_is_that_of_a_real_step(policy, at):
    states = VISITED if at is None else at
    before = policy.probs(states)
    predicted = analysis.policy_change(policy, *BATCH, at=at, lr=LR)
    assert np.array_equal(policy.probs(states), before)
    assert np.allclose(predicted, stepped(policy).probs(states) - before, rtol=1e-3, atol=1e-12)


def test_kernel_blocks_are_products_of_jacobians(policy):
    def jacobian(states):
        rows = [
            torch.cat(
                [g.flatten() for g in torch.autograd.grad(p, [*policy.parameters()], retain_graph=True)]
            )
            for p in probabilities(policy, states).flatten()
        ]
        return torch.stack(rows).view(len(states), 3, -1)

    expected = torch.einsum("iak,jbk->ijab", jacobian(UNVISITED), jacobian(VISITED))
    assert np.allclose(analysis.kernel(policy, UNVISITED, VISITED), expected)
    assert np.allclose(analysis.kernel(policy, VISITED), analysis.kernel(policy, VISITED, VISITED))


def test_the_change_is_theorem_3(policy):
    weights = np.eye(3)[COLUMNS] * RETURNS[:, None] / policy.probs(VISITED)  # Π⁻¹ Γ
    expected = np.einsum("ijab,jb->ia", analysis.kernel(policy, UNVISITED, VISITED), weights)
    assert np.allclose(analysis.policy_change(policy, *BATCH, at=UNVISITED), expected)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_lyapunov_rate_is_that_of_a_real_step(policy, sign):
    before, after = (
        np.sum(each.probs(VISITED)[range(7), COLUMNS] ** 2) / 2
        for each in (policy, stepped(policy, sign * RETURNS))
    )
    rate, stable = analysis.lyapunov(policy, VISITED, COLUMNS - 1, sign * RETURNS)
    assert rate == pytest.approx((after - before) / LR, rel=1e-3) and stable == (after < before)


@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("hidden", [(), (1,), (12,), (8, 8), (3, 5, 3)])
def test_no_slope_exceeds_the_lipschitz_bound(hidden, activation):
    for seed in range(4):
        policy = random_policy(
            actions=spaces.Discrete(2 + seed), hidden=hidden, activation=activation, seed=seed
        )
        policy.network.encoder.scale *= torch.tensor([0.05, 0.4])
        states = torch.tensor(np.random.default_rng(seed).normal(0, 0.2, (2000, 2)), requires_grad=True)
        for p, bound in zip(policy.network(states).softmax(1).T, analysis.lipschitz(policy), strict=True):
            assert (
                torch.autograd.grad(p.sum(), states, retain_graph=True)[0].norm(dim=1).max()
                <= bound * 1.00001
            )


def test_the_lipschitz_bound_of_a_sigmoid_is_exact():
    assert np.allclose(analysis.lipschitz(linear_policy(slope=[3, 4])), 5 / 4)


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ((VISITED, COLUMNS + 5, RETURNS), "is not an action"),
        ((VISITED, ["left"] * 7, RETURNS), "actions: could not convert"),
        ((VISITED, [0] * 7, RETURNS[:3]), "returns has shape"),
        ((VISITED, [0] * 7, RETURNS * np.nan), "returns holds nan"),
        (([], [], []), "no observations"),
    ],
)
def test_a_bad_batch_is_refused(batch, message):
    with pytest.raises(InputError, match=message):
        analysis.policy_change(random_policy(), *batch)


def test_unsuitable_policies_are_refused():
    with pytest.raises(InputError, match="Discrete"):
        analysis.kernel(random_policy(actions=spaces.Box(-1, 1)), VISITED)
    with pytest.raises(InputError, match="no rbf"):
        analysis.lipschitz(random_policy(rbf=3))
