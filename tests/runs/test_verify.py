import json

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from rllib_ntk import InputError, Region, Rule
from rllib_ntk.runs.verify import verify
from rllib_ntk.verify.output_bounds import OutputBounds
from rllib_ntk.verify.properties import Property
from rllib_ntk.verify.prover import Prover
from tests.proof_policies import linear_policy, random_policy, with_weights

ALL = {"x": [-1, 1]}
MIXED = spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.Discrete(3, start=-1)])
CHOICES = [
    (spaces.Discrete(4), [1]),
    (spaces.Discrete(4, start=2), [2, 5]),
    (spaces.Box(-2, 2, (2,)), {0: [-0.5, 1]}),
    (spaces.Box(-2, 2, (2,)), {0: [0, 2], 1: [-1, 1]}),
]


def mixed_policy(seed, choice, activation, **keys):
    actions, action = choice
    region = Region(within={"x": [-0.5, 1]}, action=action, **keys)
    policy = random_policy(region, observations=MIXED, actions=actions, seed=seed, activation=activation)
    policy.network.encoder.rescale(torch.tensor([0.3, -0.2]), torch.tensor([0.2, 0.5]), layers=[])
    if isinstance(actions, spaces.Box):
        policy.head.log_std.data.fill_(-1)
    return policy


def sample(low, high, rng, count):
    states = rng.uniform(low, high + np.array([0, 0, 1]), (count, *np.shape(low))).astype(np.float32)
    states[..., 2] = np.minimum(np.floor(states[..., 2]), np.array(high)[..., 2])
    return states


def probability(policy, states):
    return policy.probs(np.array(states), guard=False)[:, policy.problem.conditions[0].cells].sum(1)


examples = {
    "seed": st.integers(0, 10**6),
    "choice": st.sampled_from(CHOICES),
    "activation": st.sampled_from(["relu", "tanh"]),
    "key": st.sampled_from(["at_least", "at_most"]),
}


@settings(max_examples=40, derandomize=True, deadline=None)
@given(**examples)
def test_no_state_of_a_box_is_below_its_floor(seed, choice, activation, key):
    policy, rng = mixed_policy(seed, choice, activation, **{key: 0.5}), np.random.default_rng(seed)
    low = sample([-1, -1, -1], np.ones(3), rng, 12).astype(float)
    high = low + np.c_[10 ** rng.uniform(-4, 0, (12, 2)), rng.integers(2 - low[:, 2])]
    floor = OutputBounds(policy).floor(low, high, policy.problem.conditions[0].cells)
    states = np.concatenate([sample(low, high, rng, 200), floor.corner[None]]).reshape(-1, 3)
    assert (probability(policy, states).reshape(-1, 12) >= floor.probability).all()


@settings(max_examples=30, derandomize=True, deadline=None)
@given(**examples, when=st.sampled_from([None, "x + 2 * y < 0.3", "hypot(x, y) > 0.7 and z != 0"]))
def test_verdicts_turn_at_the_least_probability(seed, choice, activation, key, when):
    rng = np.random.default_rng(seed)
    policy = mixed_policy(seed, choice, activation, when=when, **{key: 0.5})
    states = sample([-0.5, -1, -1], np.ones(3), rng, 20_000)
    least = probability(policy, states[policy.problem.conditions[0].holds(states)]).min()

    def check(bound):
        policy = mixed_policy(
            seed, choice, activation, when=when, **{key: bound if key == "at_least" else 1 - bound}
        )
        return policy, verify(policy)[0]

    bound = least + 1e-4 * (1 - least)
    policy, result = check(bound)
    assert result["verdict"] == "violated" and not result["ok"]
    assert policy.problem.conditions[0].holds(np.array([result["counterexample"]]))
    assert probability(policy, [result["counterexample"]]) < bound
    assert check(0.7 * least)[1]["verdict"] == "proved"


@pytest.mark.parametrize("seed", range(5))
def test_the_bounds_alone_never_prove_what_is_false(seed, monkeypatch):
    """With no counterexample accepted, an unsound cut or split would end in `proved`."""
    monkeypatch.setattr(Property, "is_broken_at", lambda *_: False)
    build = lambda bound: mixed_policy(seed, CHOICES[1], "relu", when="x + 2 * y < 0.3", at_least=bound)  # noqa: E731
    rng, policy = np.random.default_rng(seed), build(0.5)
    least = probability(policy, Property(policy, 0).search(rng)).min()
    prover = Prover(Property(build(least + 1e-4), 0), rng)
    while prover.can_advance and prover.boxes < 2000:
        prover.advance()
    assert prover.verdict == "unknown" and 0.9 < prover.share_proved < 1


def test_a_narrow_planted_violation_is_found():
    """The network is flat, so that search sees nothing, except for a pit of radius 1e-4 in four dimensions."""
    centre, region = np.array([0.3217, -0.7411, 0.0523, 0.9137]), Region(within=ALL, action=1, at_least=0.95)
    policy = random_policy(region, observations=spaces.Box(-1, 1, (4,)), hidden=(8, 1))
    distance = np.vstack([np.eye(4), -np.eye(4)]), np.r_[-centre, centre]
    with_weights(policy, *distance, np.full((1, 8), -1), [1e-4], [[0], [-1e5]], [0, 5])
    (result,) = verify(policy)
    assert result["verdict"] == "violated" and result["boxes"] > 0
    assert abs(result["counterexample"] - centre).sum() < 1e-4
    assert policy.probs([result["counterexample"]], guard=False)[0, 1] == result["probability"] < 0.95


def test_a_linear_cut_is_proved_without_tracing_its_edge():
    region = Region(within=ALL, when="x + y > 0.5", action=1, at_least=0.95)
    (result,) = verify(linear_policy(region, slope=[5.9, 5.9]))  # 2.95 on the edge, and logit(0.95) is 2.944
    assert (result["verdict"], result["boxes"]) == ("proved", 1)


def test_the_share_proved_approaches_the_true_one_from_below():
    policy = linear_policy(Region(within=ALL, action=1, at_least=0.5), slope=[1, 0], offset=0.6)
    prover = Prover(Property(policy, 0), np.random.default_rng(0))
    for _ in range(12):
        prover.advance()
    assert prover.verdict == "violated" and 0.79 < prover.share_proved <= 0.8


def test_one_bad_category_of_many_is_found_or_cut_away():
    def verdict(when):
        region = Region(within={"x": [0, 4999]}, when=when, action=1, at_least=0.95)
        slope = np.where(np.arange(5000) == 3210, -9, 0)
        return verify(linear_policy(region, slope=slope, offset=4, observations=spaces.Discrete(5000)))[0]

    assert verdict(None)["counterexample"] == [3210]
    assert verdict("x != 3210")["verdict"] == "proved"


def test_a_network_exactly_on_its_bound_is_unknown():
    region = Region(within={"x": [0, 0], "y": [0, 0]}, action=1, at_least=0.5)
    (result,) = verify(linear_policy(region, slope=[1, 1]))
    assert result["verdict"] == "unknown" and "rounding" in result["detail"] and not result["ok"]


def test_running_out_of_time_is_unknown():
    (result,) = verify(linear_policy(Region(within=ALL, action=1, at_least=0.1), slope=[1, 1]), 1e-12)
    assert result["verdict"] == "unknown" and "time ran out" in result["detail"]


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), float("inf")])
def test_bad_seconds_are_refused(seconds):
    with pytest.raises(InputError, match="seconds"):
        verify(random_policy(), seconds)


@pytest.mark.parametrize("guard", [True, False])
def test_rules_come_last_and_a_counterexample_counts_even_with_the_guard(guard):
    rules = [
        Rule(name, when=f"x > {end}", action=1, at_least=0.9) for name, end in [("near", 0.1), ("far", 0.6)]
    ]
    region = Region("box", within={"x": [0.7, 1]}, action=0, at_most=0.1)
    results = verify(linear_policy(*rules, region, slope=[4, 0], guard=guard))
    expected = [("box", "proved", True), ("near", "violated", False), ("far", "proved", True)]
    assert [(r["name"], r["verdict"], r["ok"]) for r in json.loads(json.dumps(results))] == expected


def test_a_rule_on_an_unbounded_space_is_left_to_the_guard():
    rule = Rule(when="x > 0", action=1, at_least=0.9)
    (result,) = verify(random_policy(rule, observations=spaces.Box(-np.inf, np.inf, (2,))))
    assert (result["verdict"], result["network"], result["guard"]) == (
        "held by the guard",
        "unknown",
        "holds",
    )
    assert "unbounded in x, y" in result["detail"] and "by construction" in result["detail"]


@pytest.mark.parametrize(
    ("bound", "offset", "guard", "expected"),
    [
        ({"at_least": 1}, 5, True, ("held by the guard", "proved", True)),
        ({"at_least": 1}, 4, True, ("held by the guard", "violated", True)),
        ({"at_least": 1}, 5, False, ("violated", "proved", False)),
        ({"equals": 0.5}, 0, True, ("held by the guard", "proved", True)),
        ({"equals": 0.5}, 0.3, True, ("held by the guard", "violated", True)),
        ({"equals": 0.5}, -0.3, False, ("violated", "violated", False)),
    ],
)
def test_an_exact_bound_is_never_called_proved(bound, offset, guard, expected):
    policy = linear_policy(Region(within=ALL, action=1, **bound), slope=[0.1, 0], offset=offset, guard=guard)
    (result,) = verify(policy)
    assert (result["verdict"], result["network"], result["ok"]) == expected


def test_a_lost_conflict_is_named_and_not_called_proved():
    first = Region("first", within={"x": [2, 2]}, action=0, at_least=0.9)
    second = Region("second", within={"x": [0, 2]}, action=1, at_least=0.9)
    results = verify(linear_policy(first, second, slope=[4, 4, -4], observations=spaces.Discrete(3)))
    assert [result["verdict"] for result in results] == ["proved", "yields"]
    assert (results[1]["yields_to"], results[1]["counterexample"]) == (["first"], [2])
    assert "proved except where it conflicts with 'first'" in results[1]["detail"]


@pytest.mark.parametrize(("bound", "verdict"), [(0.01, "unknown"), (0.99, "violated")])
def test_an_rbf_network_is_only_searched(bound, verdict):
    (result,) = verify(random_policy(Region(within=ALL, action=1, at_least=bound), rbf=3))
    assert result["verdict"] == verdict and ("radial basis" in result["detail"]) == (verdict == "unknown")


@pytest.mark.parametrize(("offset", "verdict"), [(9, "proved"), (0, "violated")])
def test_a_python_condition_is_proved_on_its_whole_box(offset, verdict):
    region = Region(within=ALL, when=lambda observation: observation[0] > 0.2, action=1, at_least=0.9)
    (result,) = verify(linear_policy(region, slope=[4, 0], offset=offset))
    assert result["verdict"] == verdict and (result["counterexample"] or [1])[0] > 0.2


@pytest.mark.parametrize("when", ["x > 2", "x * x > 2"])
def test_a_region_without_states_says_so(when):
    (result,) = verify(random_policy(Region(within=ALL, when=when, action=1, at_least=0.99)))
    assert result["verdict"] == "proved" and "no state" in result["detail"]


def test_weights_that_are_not_finite_prove_nothing():
    region = Region(within={"x": [0, 0], "y": [0, 0]}, action=1, at_least=0.1)
    assert verify(linear_policy(region, slope=[np.nan, 1], offset=9))[0]["verdict"] == "unknown"
