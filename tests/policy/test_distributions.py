import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy import stats

from rllib_ntk import Rule
from tests.short_training import policy_for

BOX = spaces.Box(np.float32([-2, 0]), np.float32([6, 0.5]))
DISCRETE_RULES = [
    Rule(when="x > 0", action=[0, 1], at_least=0.9),
    Rule(when="y > 0", action=[1, 2], at_least=0.8),
    Rule(when="y < -0.5", action=3, at_most=0),
    Rule(when="x < -0.5", action=2, equals=0.4),
]
BOX_RULES = [
    Rule(when="x > 0", action={0: [3, 5]}, at_least=0.8),
    Rule(when="y > 0", action={1: [0.4, None]}, at_least=0.7),
    Rule(when="y < -0.5", action={0: [None, 0]}, at_most=0),
]
STATES = np.random.default_rng(0).uniform(-1, 1, (300, 2)).astype(np.float32)


def repeated(state, count=4000):
    return np.tile(np.float32(state), (count, 1))


def assessed(policy, states, actions, cells, guard=True):
    active_sets = policy.guard.active_sets(policy.problem.fired(states)) if guard else None
    return policy.head.evaluate(
        policy.outputs(states), torch.tensor(actions), torch.tensor(cells), active_sets
    )


@pytest.mark.parametrize("guard", [True, False])
@pytest.mark.parametrize(("actions", "rules"), [(spaces.Discrete(4), DISCRETE_RULES), (BOX, BOX_RULES)])
def test_sampler_and_learner_agree_on_log_probabilities(actions, rules, guard):
    policy = policy_for(actions, rules)
    (taken, cells, logp), _, _, acted = policy.decide(STATES, np.random.default_rng(0), guard)
    assert acted.any() == guard
    np.testing.assert_allclose(assessed(policy, STATES, taken, cells, guard)[0].detach(), logp, atol=1e-4)


def test_discrete_samples_follow_the_guarded_probabilities():
    policy, state = policy_for(spaces.Discrete(4), DISCRETE_RULES), [0.5, -0.8]
    cells = policy.decide(repeated(state), np.random.default_rng(0)).draw.cells[:, 0]
    counts, p = np.bincount(cells, minlength=4), policy.probs([state])[0]
    assert counts[3] == 0 == p[3]
    assert stats.chisquare(counts[:3], p[:3] * len(cells)).pvalue > 1e-3


@pytest.mark.parametrize("guard", [True, False])
def test_gaussian_samples_follow_the_density_that_the_learner_uses(guard):
    line = spaces.Box(-2, 6, (1,))
    policy, state = policy_for(line, BOX_RULES[:1], precision="float64"), [0.5, 0.5]
    ends = np.linspace(-10, 14, 4801)
    middles = (ends[1:] + ends[:-1])[:, None] / 2
    logp, _ = assessed(policy, repeated(state, 4800), middles, policy.problem.cells.index(middles), guard)
    cumulative = np.append(0, np.cumsum(logp.detach().exp().numpy() * np.diff(ends) / 4))  # half-widths of 4

    samples = policy.decide(repeated(state), np.random.default_rng(0), guard).draw.actions[:, 0]

    assert cumulative[-1] == pytest.approx(1, abs=1e-4)
    assert stats.kstest(samples, lambda a: np.interp(a, ends, cumulative)).pvalue > 1e-3
    assert (np.mean((samples >= 3) & (samples <= 5)) > 0.77) == guard


def test_cell_probabilities_are_the_gaussians_in_the_environments_units():
    policy = policy_for(BOX, BOX_RULES)
    mean, std = policy.mean_and_std(STATES)
    normal, cells = stats.norm(mean[:, None], std), policy.problem.cells
    expected = (normal.cdf(cells.high) - normal.cdf(cells.low)).prod(2)
    np.testing.assert_allclose(policy.probs(STATES, guard=False), expected, atol=1e-6)


@pytest.mark.parametrize("mean", [-300.0, 300.0])
def test_a_mask_holds_however_far_away_the_mean_is(mean):
    policy = policy_for(BOX, [Rule(when="x > 0", action={0: [0.1, 0.7]}, at_least=1)])
    torch.nn.init.constant_(policy.network.mlp[-1].bias, mean)
    states = repeated([1, 0], 200)
    actions, cells, _ = policy.decide(states, np.random.default_rng(0)).draw
    taken = policy.head.applied(actions)
    assessed(policy, states, actions, cells)[0].sum().backward()

    assert (taken[:, 0] >= 0.1).all() and (taken[:, 0] <= 0.7).all()
    assert all(weight.grad.isfinite().all() for weight in policy.parameters())


def test_the_guarded_gaussians_gradient_matches_finite_differences():
    policy, states = policy_for(BOX, BOX_RULES, precision="float64"), STATES[:6]
    actions, cells, _ = map(torch.tensor, policy.decide(states, np.random.default_rng(0)).draw)
    active_sets = policy.guard.active_sets(policy.problem.fired(states))
    assert torch.autograd.gradcheck(
        lambda outputs, log_std: policy.head.evaluate(outputs, actions, cells, active_sets)[0],
        (policy.outputs(states).detach().requires_grad_(), policy.head.log_std),
        eps=1e-4,
        atol=1e-3,
    )


def test_entropies_are_those_of_the_distributions():
    for actions in spaces.Discrete(4), BOX:
        policy = policy_for(actions)
        taken, cells, _ = policy.decide(STATES, np.random.default_rng(0)).draw
        if actions is BOX:
            expected = len(STATES) * stats.norm(0, policy.mean_and_std(STATES)[1] / [4, 0.25]).entropy().sum()
        else:
            expected = stats.entropy(policy.probs(STATES), axis=1).sum()
        np.testing.assert_allclose(assessed(policy, STATES, taken, cells, False)[1].detach(), expected, 1e-5)


@pytest.mark.parametrize(
    "actions",
    [
        spaces.Discrete(3, start=-1),
        BOX,
        spaces.Box(5, np.inf, (1,)),
        spaces.Box(-np.inf, np.inf, (2,), float),
    ],
)
def test_act_gives_what_the_environment_takes(actions):
    policy, rng = policy_for(actions), np.random.default_rng(0)
    taken = [policy.act(state, rng=rng) for state in STATES[:50]]
    assert all(action in actions for action in taken)
    assert len(np.unique(taken)) >= 3
