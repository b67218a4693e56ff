"""No forbidden action gets through."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

from rllib_ntk import ConstrainedPGConfig, InputError, Region, Rule, load_policy
from rllib_ntk.runs.export.model import to_onnx
from rllib_ntk.spaces.observations import ObservationLayout
from rllib_ntk.train.trainer import build_policy
from tests.cli.running import refusal, run
from tests.promises.witnesses import LARGEST, RangeFinder
from tests.short_training import problem_for, settings_with


def untrained(space, *rules, actions=2):
    return build_policy(problem_for(spaces.Discrete(actions), rules, space=space), settings_with())


def test_threads_share_a_policy_whose_cache_stays_small(monkeypatch):
    monkeypatch.setattr("rllib_ntk.policy.active_sets.CACHED_PATTERNS", 16)
    masks = [Rule(when=f"obs[{i}] > 0", action=i, at_most=0) for i in range(12)]
    masks.append(Rule(when="obs[0] > 0.5", action=12, at_least=0.5))  # masks alone need no cache
    policy, interval = untrained(spaces.Box(-1, 1, (12,)), *masks, actions=13), sys.getswitchinterval()
    states = np.random.default_rng(0).uniform(-1, 1, (600, 12))
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as threads:
            actions = list(threads.map(policy.act, states))
    finally:
        sys.setswitchinterval(interval)
    assert not any(action < 12 and state[action] > 0 for state, action in zip(states, actions, strict=True))
    assert not policy.probs(states)[:, :12][states > 0].any()
    assert len(policy.guard.active_sets._cache) in range(1, 16 + 4)


def test_the_largest_float_is_obeyed_and_does_not_spoil_learning(train, tmp_path):
    RangeFinder.forbidden.clear()
    train(
        "RangeFinder",
        3000,
        constraints=[{"when": "obs[0] > 0", "action": 0, "at_most": 0}],
        algorithm={"enforce": "none"},
    )
    assert len(RangeFinder.forbidden) > 3000 and not any(RangeFinder.forbidden)
    p = load_policy(tmp_path / "run").probs([[0.5, LARGEST], [-0.8, 0.5]])[:, 0]
    assert p[0] == 0 and p[1] > 0.6


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_outputs_that_are_not_finite_give_an_error_and_no_action(bad):
    policy = untrained(spaces.Box(-1, 1, (1,)), Rule(when="obs > 0", action=0, at_most=0))
    policy.network.mlp[-1].bias.data[0] = bad
    for state in 0.5, -0.5:
        with pytest.raises(InputError, match="not finite at obs"):
            policy.act([state])


TENTHS = np.arange(11) / 10
WIDE = 2**40 + np.arange(4)


@pytest.mark.parametrize(
    ("values", "dtype", "where", "truth"),
    [
        (TENTHS, np.float32, {"when": "obs >= 0.7"}, TENTHS >= 0.7),
        (TENTHS, np.float32, {"when": "obs <= 0.1 or obs == 0.3"}, np.isin(TENTHS, [0, 0.1, 0.3])),
        (TENTHS, np.float32, {"when": "obs - 0.7 >= 0"}, TENTHS >= 0.7),
        (TENTHS, np.float32, {"when": "floor(10 * abs(obs)) == 9"}, TENTHS == 0.9),
        (np.arange(4) / 3, np.float32, {"when": "obs > 1 / 3"}, [0, 0, 1, 1]),
        (0.7 + np.array([-1e-12, 0, 1e-12]), np.float64, {"when": "obs >= 0.7"}, [0, 1, 1]),
        (WIDE, np.int64, {"when": f"obs > {WIDE[1]}"}, [0, 0, 1, 1]),
        (WIDE, np.int64, {"within": {"obs": WIDE[1:3].tolist()}}, [0, 1, 1, 0]),
    ],
)
def test_a_threshold_means_what_its_author_sees_in_python_and_in_onnx(values, dtype, where, truth):
    rule = (Region if "within" in where else Rule)(action=0, at_most=0, **where)
    policy, states = untrained(spaces.Box(0, values.max(), (1,), dtype), rule), values.astype(dtype)[:, None]
    policy.network.encoder.scale.fill_(float(values.max()))
    session = onnxruntime.InferenceSession(to_onnx(policy).SerializeToString())
    (exported,) = session.run(
        ["probabilities"], {"observations": states.astype(policy.problem.observations.dtype)}
    )
    assert (
        (policy.probs(states)[:, 0] == 0).tolist() == (exported[:, 0] == 0).tolist() == list(map(bool, truth))
    )


def test_a_name_reads_its_own_key(train):
    rule = {"when": "speed > 0.5", "action": 0, "at_most": 0}
    assert train("Gauges", constraints=[rule], budgets=[{"cost": "info.sped", "at_most": 0}])["met"]


def test_names_in_another_order_than_a_dicts_keys_are_placed_or_refused():
    pair = spaces.Box(-1, 1, (2,))
    space = spaces.Dict({"speed": spaces.Box(-1, 1, (1,)), "goal": pair, "at": pair})
    names = ObservationLayout.from_space(space, ["speed", "goal_x", "goal_y", "x", "y"]).names
    assert names == ("x", "y", "goal_x", "goal_y", "speed")
    with pytest.raises(InputError, match=r"obs\.at, obs\.goal, obs\.speed"):
        ObservationLayout.from_space(space, ["speed", "a", "b", "x", "y"])


def test_an_observation_of_another_shape_is_never_reshaped(write, tmp_path):
    assert "shape (3, 2), where its space says (2, 3)" in refusal(
        "train", write("Sideways"), "--out", tmp_path / "run"
    )


def test_copies_share_no_setting(train):
    summary = train("Hoarder", env_config={"copies": []}, budgets=[{"cost": "info.copies", "at_most": 20}])
    assert summary["verdicts"][0]["mean"] == 10


def test_an_edited_rule_is_not_taught_where_the_old_one_fired(train, tmp_path):
    train("Drift", 2048, constraints=[{"name": "r", "when": "obs[0] > 0.5", "action": 1, "at_least": 0.95}])
    changes = "--set", "constraints.r.when=obs[0] < -0.5", "--set", "stop.env_steps=12000"
    run("train", tmp_path / "run", "--resume", *changes)
    freed, taught = load_policy(tmp_path / "run").probs([[0.8, 0], [-0.8, 0]], guard=False)[:, 1]
    assert freed < 0.5 and taught > 0.95


def test_an_edited_point_holds_before_the_next_episode(train, write, tmp_path):
    point = {"name": "p", "at": [0.5, 0], "action": 0, "at_least": 0.9}
    train("Drift", constraints=[point])
    config = ConstrainedPGConfig.from_file(write("Drift", 9000, constraints=[point | {"action": 1}]))
    algo = config.run(out=tmp_path / "run", resume=True).build_algo()
    assert algo.policy.probs([[0.5, 0]])[0, 1] >= 0.9
    algo.stop()


def test_weights_that_are_set_survive_the_first_update(train, write, tmp_path):
    train("Wanderer", 2048, constraints=[{"at": [0.5, 40], "action": 1, "at_least": 0.99}])
    trained, states = (
        load_policy(tmp_path / "run"),
        np.random.default_rng(0).uniform([-1, 0], [1, 90], (100, 2)),
    )
    config = ConstrainedPGConfig.from_file(write("Wanderer", 9000), {"algorithm.lr": 1e-12})
    algo = config.run(out=tmp_path / "next").build_algo()
    algo.set_weights({"default_policy": trained.weights()})
    algo.train()
    np.testing.assert_allclose(algo.policy.probs(states), trained.probs(states), atol=1e-4)
    algo.stop()
