"""Every kind of action space, under every kind of constraint: in Python, in the learner and as an ONNX file."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from scipy import stats

from rllib_ntk import InputError, Point, Require, Rule
from rllib_ntk.constraints.problem import Problem
from rllib_ntk.runs.export.model import to_onnx
from rllib_ntk.spaces.actions import ActionLayout
from rllib_ntk.spaces.observations import ObservationLayout
from rllib_ntk.train.trainer import build_policy
from tests.runs.test_export import session_of, sharpened
from tests.short_training import policy_for, settings_with
from tests.tiny_envs import SQUARE

STATES = np.random.default_rng(0).uniform(-1, 1, (200, 2)).astype(np.float32)
MIXED = Dict({"gear": Discrete(3, start=1), "order": Box(0, 9, (), int), "steer": Box(-2, 2, (2,))})

# A space, constraints, and what they mean for x, y and an action as the environment gets it.
CASES = {
    "multi-discrete": (
        MultiDiscrete([3, 4]),
        [
            Rule(when="x > 0", action={0: [0, 1]}, at_least=1),
            Rule(when="y > 0", action={1: [2]}, at_least=0.8),
            Require(require="action[0] + action[1] != 3"),
        ],
        lambda x, y, a: (x <= 0 or a[0] < 2) and a.sum() != 3,
    ),
    "30 switches": (
        MultiBinary(30),
        [Require(require="sum(action) <= 5"), Rule(when="x > 0", action={7: [1]}, at_most=0)],
        lambda x, y, a: a.sum() <= 5 and not (x > 0 and a[7]),
    ),
    "mixed": (
        MIXED,
        [
            Rule(when="x > 0", action={"gear": [1, 2], "steer[0]": [0, None]}, at_least=0.9),
            Rule(when="y > 0", action={"order": [2, 4]}, at_least=1),
            Require(require="abs(action.steer[1]) <= action.gear / 3"),
        ],
        lambda x, y, a: (y <= 0 or 2 <= a["order"] <= 4) and abs(a["steer"][1]) <= a["gear"] / 3,
    ),
    "tuple": (
        Tuple([Discrete(2), Box(0, 1, (1,), np.float64)]),
        [Require(require="action[1] <= 0.2 + 0.5 * action[0]", when="x > 0")],
        lambda x, y, a: x <= 0 or a[1][0] <= 0.2 + 0.5 * a[0],
    ),
    "integer box": (
        Box(0, 60, (2,), int),
        [Require(require="action[0] + action[1] <= 40 + 30 * x")],
        lambda x, y, a: a.sum() <= 40 + 30 * x,
    ),
    "matrix": (
        Box(-1, 1, (2, 2)),
        [
            Require(require="hypot(action[0, 0] - x, action[1, 1]) <= 0.3"),
            Rule(when="y > 0", action={"0, 1": [0.5, None]}, at_least=1),
        ],
        lambda x, y, a: np.hypot(a[0, 0] - x, a[1, 1]) <= 0.3 and (y <= 0 or a[0, 1] >= 0.5),
    ),
    "17 joints": (
        Box(-1, 1, (17,)),
        [Rule(when="x > 0", action={joint: [-0.3, 0.3] for joint in range(17)}, at_least=1)],
        lambda x, y, a: x <= 0 or abs(a).max() <= 0.3,
    ),
    "discrete": (
        Discrete(7, start=-3),
        [Require(require="abs(action - 3 * x) <= 1.5"), Rule(when="y > 0", action=[0, 1], equals=0.3)],
        lambda x, y, a: abs(a - 3 * x) <= 1.5,
    ),
}


@pytest.fixture(scope="module", params=CASES)
def case(request):
    space, constraints, obeys = CASES[request.param]
    return space, sharpened(policy_for(space, constraints), 4), obeys


@pytest.mark.parametrize("deterministic", [False, True])
def test_every_action_is_in_its_space_and_obeys(case, deterministic):
    space, policy, obeys = case
    for state in STATES:
        action = policy.act(state, deterministic=deterministic)
        assert action in space and obeys(*state.tolist(), action), (state, action)


def test_without_the_guard_it_does_not(case):
    _, policy, obeys = case
    rng = np.random.default_rng(0)
    assert not all(obeys(*state, policy.act(state, False, rng)) for state in STATES)


@pytest.mark.parametrize("guard", [True, False])
def test_sampler_and_learner_agree_on_log_probabilities(case, guard):
    _, policy, _ = case
    (actions, cells, logp), _, fired, _ = policy.decide(STATES, np.random.default_rng(0), guard)
    active = policy.guard.at(STATES, fired, None, guard)
    found, entropy = policy.head.evaluate(
        policy.outputs(STATES), torch.tensor(actions), torch.tensor(cells), active
    )
    np.testing.assert_allclose(found.detach(), logp, atol=1e-3)
    gradients = torch.autograd.grad(found.sum() + entropy, list(policy.network.parameters()))
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_the_onnx_file_takes_the_same_action(case):
    _, policy, _ = case
    p, action = session_of(to_onnx(policy)).run(None, {"observations": STATES})
    np.testing.assert_allclose(p, policy.probs(STATES), atol=1e-5)
    expected = policy.problem.actions.flattened([policy.act(state, deterministic=True) for state in STATES])
    np.testing.assert_allclose(action.reshape(expected.shape), expected, atol=1e-4)


def test_a_sampling_onnx_file_obeys_and_draws_as_python_does(case):
    _, policy, obeys = case
    states = np.vstack([STATES, np.full((1500, 2), 0.5, np.float32)])
    drawn = (
        session_of(to_onnx(policy, sample=True))
        .run(["action"], {"observations": states})[0]
        .reshape(len(states), -1)
    )
    for state, action in zip(STATES, policy.problem.actions.for_env(drawn), strict=False):
        assert obeys(*state.tolist(), action)
    expected = policy.decide(states[200:], np.random.default_rng(0)).applied
    assert (
        stats.ks_2samp(
            drawn[200:].round(4).astype(np.float32), expected.round(4).astype(np.float32)
        ).pvalue.min()
        > 1e-7
    )


def test_whole_numbers_are_drawn_as_often_as_the_log_probability_says():
    policy = policy_for(
        Dict({"a": Box(0, 3, (), int), "b": Discrete(2)}),
        [Rule(when="x > 0", action={"a": [1, 2], "b": [0]}, at_least=0.7)],
    )
    actions, _, logp = policy.decide(np.full((8000, 2), 0.5, np.float32), np.random.default_rng(0)).draw
    _, first, counts = np.unique(actions, axis=0, return_index=True, return_counts=True)
    assert len(counts) == 8 and stats.chisquare(counts, np.exp(logp[first]) * 8000).pvalue > 1e-3


@pytest.mark.parametrize(
    "kind",
    [
        Rule(when="x > 0", action=[0, 1, 2], at_least=0.6),
        Point(at=[0.5, 0.5], action=[0, 1, 2], at_least=0.6),
    ],
)
def test_a_bound_of_over_one_half_outweighs_the_likeliest_action(kind):
    policy = policy_for(Discrete(4), [kind], hidden=[])
    with torch.no_grad():
        policy.network.mlp[0].weight[:], policy.network.mlp[0].bias[:] = (
            0,
            torch.tensor([0.2, 0.23, 0.22, 0.35]).log(),
        )
    states = np.float32([[0.5, 0.5], [-0.5, 0.5]])
    assert [policy.act(state, deterministic=True) for state in states] == [1, 3]
    assert session_of(to_onnx(policy)).run(["action"], {"observations": states})[0].tolist() == [1, 3]


@pytest.mark.parametrize("space", [Discrete(6), MultiDiscrete([4, 2])])
def test_the_environments_mask_outranks_rules_in_python_and_in_onnx(space):
    part = (lambda values: values) if space.shape == () else (lambda values: {0: values})
    rules = [
        Rule(when="x > 0", action=part([0]), at_least=0.3),
        Rule(when="y > 0", action=part([1, 2]), equals=0.6),
        Rule(when="y < 0", action=part([3]), at_most=0),
    ]
    problem = Problem(
        ObservationLayout.from_space(SQUARE, ["x", "y"]),
        ActionLayout.from_space(space),
        {},
        rules,
        (),
        "info.legal",
    )
    policy, masks = (
        build_policy(problem, settings_with(initialisation="pytorch")),
        np.random.default_rng(0).random((200, 6)) < 0.6,
    )
    masks[0] = False
    p, action = session_of(to_onnx(policy)).run(None, {"observations": STATES, "mask": masks})
    np.testing.assert_allclose(p, policy.probs(STATES, masks=masks), atol=1e-5)
    possible = masks[:, :4].any(1) & masks[:, 4:].any(1)
    assert np.isfinite(p).all() and not p[possible][~masks[possible]].any()
    expected = [
        policy.act(state, deterministic=True, mask=mask) for state, mask in zip(STATES, masks, strict=True)
    ]
    np.testing.assert_array_equal(action, expected)
    with pytest.raises(InputError, match=r"info\.legal. Pass that as mask="):
        policy.act(STATES[0])


@pytest.mark.parametrize("settings", [{}, {"activation": "tanh", "hidden": [8, 8]}, {"precision": "float64"}])
def test_a_few_rows_on_numpy_are_what_torch_gives_also_after_the_weights_change(settings):
    space = Dict({"a": Box(-np.inf, np.inf, (2,)), "b": Discrete(3, start=-1)})
    problem = Problem(ObservationLayout.from_space(space), ActionLayout.from_space(Discrete(3)))
    policy = build_policy(problem, settings_with(initialisation="pytorch", **settings))
    states = np.float32([[0.3, np.finfo(np.float32).max, -1], [2, -1, 1]])
    for _ in range(2):
        np.testing.assert_allclose(
            policy.probs(states), policy.outputs(states).detach().softmax(1), atol=1e-6
        )
        policy = deepcopy(policy)
        policy.probs(states)
        for weight in policy.parameters():
            weight.data = weight.data * -1.5
