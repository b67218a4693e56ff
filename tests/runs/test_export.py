import hashlib
import json
import subprocess
import sys
from itertools import product

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from scipy.special import log_ndtr

from rllib_ntk import InputError, Region, Rule, load_policy
from rllib_ntk.policy.guard import Guard
from rllib_ntk.runs.export import arrays, compatible, export_onnx
from rllib_ntk.runs.export.model import to_onnx
from rllib_ntk.train.trainer import build_policy
from tests.short_training import policy_for, problem_for, settings_with
from tests.stored_runs import stored_run

STATES = np.random.default_rng(0).uniform(-1, 1, (300, 2)).astype(np.float32)
GRID = np.array(list(product(np.arange(-4, 5) / 4, repeat=2)), np.float32)


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def assert_matches(policy, states=STATES):
    model = to_onnx(policy)
    onnx.checker.check_model(model, full_check=True)
    outputs = session_of(model).run(None, {"observations": states})
    np.testing.assert_allclose(outputs[0], policy.probs(states), rtol=0, atol=1e-5)
    ranked = np.sort(outputs[0], 1)
    clear = (np.diff(ranked, axis=1) > 1e-5).all(1, where=ranked[:, 1:] > 0)  # ties may break either way
    expected = policy.mode(policy.problem.observations.flatten_batch(states)).applied
    np.testing.assert_allclose(outputs[-1].reshape(expected.shape)[clear], expected[clear], atol=1e-4)
    return outputs


def sharpened(policy, factor=8):
    with torch.no_grad():
        policy.network.mlp[-1].weight *= factor
    return policy


def random_rules(rng, count, actions):
    rules = []
    for _ in range(count):
        a, b, c = rng.normal(size=3).round(2)
        chosen = rng.choice(actions, rng.integers(1, actions), replace=False).tolist()
        key = rng.choice(["at_least", "at_least", "at_most", "equals"])
        level = rng.choice([0.3, 0.5, 0.7, 0.95, {"at_least": 1, "at_most": 0, "equals": 0.4}[key]])
        rules.append(Rule(when=f"{a} * x + {b} * y > {abs(c) / 3}", action=chosen, **{key: float(level)}))
    return rules


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"activation": "tanh"},
        {"rbf": 5},
        {"precision": "float64"},
        {"network": "tests.networks:normalised"},
    ],
    ids=str,
)
def test_networks_match(settings):
    policy = policy_for(Discrete(3), **settings)
    policy.network.encoder.mean += 0.3
    policy.network.encoder.scale *= 0.7
    assert_matches(policy)


@pytest.mark.parametrize("space", [Discrete(5, start=-2), Dict(a=Box(-1, 1, (2,)), b=Discrete(3, start=1))])
def test_categorical_observations_match(space):
    problem = problem_for(Discrete(3), space=space)
    policy = build_policy(problem, settings_with(initialisation="pytorch"))
    space.seed(0)
    states = problem.observations.flatten_batch([space.sample() for _ in range(20)])
    assert_matches(policy, states.astype(np.float32))


@pytest.mark.parametrize("seed", range(8))
def test_overlapping_and_conflicting_rules_match(seed):
    policy = sharpened(policy_for(Discrete(4), random_rules(np.random.default_rng(seed), 6, 4), seed))
    assert np.abs(assert_matches(policy)[0] - policy.probs(STATES, guard=False)).max() > 0.1


def test_bounds_that_leave_no_room_match_though_the_sweeps_never_converge():
    rules = [
        Rule(when="x > 0", action=[0, 1], at_least=0.5),
        Rule(when="y > 0", action=[2, 3], at_least=0.5),
        Rule(when="x + y < 1", action=1, at_most=0.01),
    ]
    assert_matches(policy_for(Discrete(5), rules))


def test_past_the_listed_cases_it_warns_and_still_meets_every_bound(monkeypatch, caplog):
    monkeypatch.setattr(compatible, "OWN_WITNESSES", 0)
    policy = sharpened(policy_for(Discrete(5), random_rules(np.random.default_rng(20), 16, 5)))
    p, _ = session_of(to_onnx(policy)).run(None, {"observations": STATES})
    assert "may pick another distribution" in caplog.text
    active_sets = policy.guard.active_sets(policy.problem.fired(STATES))
    assert ((active_sets.sets[:, 0] * p[:, None]).sum(2) >= active_sets.targets[:, 0] - 1e-6).all()
    assert not p[~active_sets.allowed[:, 0]].any()


def test_forty_rules_match():
    rng = np.random.default_rng(1)
    rules = [
        Rule(when=f"hypot(x - {x:.2f}, y - {y:.2f}) < 0.5", action=[i % 9, (i + i // 20) % 9], at_least=0.9)
        for i, (x, y) in enumerate(rng.uniform(-1, 1, (40, 2)))
    ]
    assert_matches(policy_for(Discrete(9), rules))


def test_a_regions_edges_match_to_the_last_bit():
    region = Region(within={"x": [0.1, 0.3], "y": [-0.7, None]}, action=0, at_least=0.99)
    edges = np.float32([0.1, 0.3, -0.7])
    near = np.concatenate([edges, np.nextafter(edges, 2), np.nextafter(edges, -2)])
    rule = Rule(when="y > 0.1", action=1, at_least=0.99)
    assert_matches(policy_for(Discrete(3), [region, rule]), np.array(list(product(near, near))))


@pytest.mark.parametrize(
    "when",
    [
        "x / y > 0.6 or x % y < -0.1",
        "x ** y > 1.1 or -x ** 3 > 0.3",
        "atan2(y, x) > 0.7 and tan(x) < 1",
        "sqrt(x) + log(y) + exp(x) > tanh(y) + sin(x) * cos(y)",
        "floor(3 * x) == sign(y) or not abs(x) != max(y, min(x, 0.5))",
        "(x > 0) + (y > 0) == 1",
        "where(y > 0, x > 0, x < -0.5)",
    ],
)
def test_every_operation_matches(when):
    policy, states = (
        policy_for(Discrete(2), [Rule(when=when, action=0, at_least=1)]),
        np.vstack([STATES, GRID]),
    )
    assert 0 < policy.problem.fired(states).mean() < 1
    assert_matches(policy, states)


@pytest.mark.parametrize("count", [0, 3])
def test_box_actions_give_a_mean_only_where_no_guard_could_change_it(count):
    rules = [
        Rule(when="x > 0", action={0: [0.5, 0.9]}, at_least=0.9),
        Rule(when="y > 0", action={1: [None, -1]}, at_least=1),
        Rule(when="y < x", action={0: [0, None], 1: [-1.5, 1]}, at_most=0.2),
    ]
    policy = sharpened(policy_for(Box(-2, 3, (2,)), rules[:count]), 3)
    _, *gaussian, _ = assert_matches(policy)
    assert len(gaussian) == (0 if count else 2)
    for found, expected in zip(gaussian, policy.mean_and_std(STATES), strict=False):
        np.testing.assert_allclose(found, np.broadcast_to(expected, found.shape), atol=1e-5)
    cells = json.loads(session_of(to_onnx(policy)).get_modelmeta().custom_metadata_map["cells"])
    assert len(cells["low"]) == policy.problem.cells.count
    assert cells["low"][0] == [None, None]


def test_the_normal_tail_is_accurate_in_float64():
    tape, x = arrays.Tape(), np.float32([-1e6, -40, -7, -1, -1e-3, 0, 0.5, 3, 40])
    value = arrays.special.log_ndtr(arrays.Value(tape, "x", arrays.float32).to(arrays.float64))
    exact = log_ndtr(x.astype(np.float64))
    error = (value - exact) / np.maximum(1, -exact)
    graph = tape.graph(
        [onnx.helper.make_tensor_value_info("x", arrays.float32, [9])],
        {"error": (error, arrays.float32, [9])},
    )
    model = onnx.helper.make_model_gen_version(
        graph, opset_imports=[onnx.helper.make_opsetid("", arrays.OPSET)]
    )
    assert np.abs(session_of(model).run(None, {"x": x})[0]).max() < 1e-12


@pytest.mark.parametrize("seed", range(3))
def test_compatible_sets_cover_exactly_the_patterns_that_the_guard_keeps_whole(seed, monkeypatch):
    monkeypatch.setattr(compatible, "OWN_WITNESSES", 0)
    guard = Guard(problem_for(Discrete(4), random_rules(np.random.default_rng(seed), 6, 4)))
    table = compatible.compatible_sets(conditions := guard.problem.conditions)[0]
    for pattern in np.array(list(product([False, True], repeat=len(conditions)))):
        assert (table >= pattern).all(1).any() == (guard.kept(pattern[None]) == pattern).all()


def test_too_many_ways_to_conflict_are_refused(monkeypatch):
    monkeypatch.setattr(compatible, "MAX_SETS", 3)
    rules = [Rule(when="x > 0", action=i, at_least=0.9) for i in range(5)]
    with pytest.raises(InputError, match="conflict in too many ways"):
        to_onnx(policy_for(Discrete(5), rules))


def test_a_python_rule_is_an_error():
    rule = Rule("mine", when=lambda obs: obs[0] > 0, action=0, at_least=0.9)
    with pytest.raises(InputError, match=r"'mine'.*cannot be exported"):
        to_onnx(policy_for(Discrete(2), [rule]))


def test_a_policy_trained_without_the_guard_is_exported_without():
    policy = policy_for(Discrete(2), [Rule(when="x > 0", action=0, at_least=1)], guard=False)
    assert assert_matches(policy)[0].min() > 0


DEPLOYED = """
import json, sys
sys.modules.update(ray=None, torch=None, rllib_ntk=None, onnx=None)  # importing them now fails
import numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
states = np.float32(json.loads(sys.argv[2]))
rows = [session.run(None, {"observations": states[:n]})[0].tolist() for n in (1, len(states))]
print(json.dumps([rows, session.get_modelmeta().custom_metadata_map]))
"""


def test_a_run_exports_to_a_file_that_needs_only_onnxruntime(tmp_path):
    rule = {"name": "<b>é</b>", "when": "angle > 0.1", "action": "right", "at_least": 0.999}
    run = stored_run(tmp_path / "run", env="CartPole-v1", constraints=[rule])
    states = np.random.default_rng(0).normal(0, 0.2, (50, 4)).astype(np.float32)
    command = [
        sys.executable,
        "-c",
        DEPLOYED,
        export_onnx(run, tmp_path / "a/p.onnx", True),
        str(states.tolist()),
    ]
    (one, many), metadata = json.loads(subprocess.check_output(command))
    np.testing.assert_allclose(one + many, load_policy(run).probs(states)[[0, *range(50)]], rtol=0, atol=1e-5)
    assert json.loads(metadata.pop("versions"))["gymnasium"]
    assert {key: json.loads(value) for key, value in metadata.items()} == {
        "deterministic": True,
        "verdicts": {},
        "policy_sha256": hashlib.sha256((run / "policy.safetensors").read_bytes()).hexdigest(),
        "format": 2,
        "features": ["x", "x_dot", "angle", "angle_dot"],
        "actions": ["left", "right"],
        "first_action": 0,
        "guard": ["<b>é</b>"],
    }
    with pytest.raises(InputError, match="cannot be written"):
        export_onnx(run, tmp_path, True)
