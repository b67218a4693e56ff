import subprocess
import sys

import numpy as np
import pytest
import torch
from gymnasium import spaces

from rllib_ntk import Budget, InputError, Point, Rule, load_policy
from rllib_ntk.policy import storage
from rllib_ntk.policy.storage import POLICY_FILE, DamagedFile, policy_bytes
from tests.short_training import Training, policy_for
from tests.tiny_envs import Plane

THREE = spaces.Discrete(3)
STATES = np.random.default_rng(0).uniform(-1, 1, (20, 2))


def on_the_right(observation):
    return observation[0] > 0


def step_cost(observation, action, reward, terminated, info):
    return 1.0


def saved(policy, folder):
    (folder / POLICY_FILE).write_bytes(policy_bytes(policy))
    return folder


@pytest.mark.parametrize(
    ("actions", "action", "settings"),
    [
        (spaces.Discrete(3, start=-1), -1, {}),
        (THREE, 1, {"rbf": 4, "precision": "float64", "guard": False, "activation": "tanh"}),
        (spaces.Box(-2, 6, (1,)), {0: [3, 5]}, {}),
    ],
)
def test_a_trained_policy_comes_back_the_same(tmp_path, actions, action, settings):
    constraints = [
        Rule(when="x > 0", action=action, at_least=0.9),
        Point(at={"x": -1}, action=action, equals=0.2),
    ]
    training = Training(
        lambda: Plane(actions=actions), constraints, [Budget(cost=step_cost, at_most=9)], **settings
    )
    policy = training.run(1).policy
    random_state = torch.get_rng_state()

    loaded = load_policy(saved(policy, tmp_path))

    assert torch.equal(torch.get_rng_state(), random_state)
    for guard in None, True, False:
        np.testing.assert_array_equal(loaded.probs(STATES, guard), policy.probs(STATES, guard))
    np.testing.assert_array_equal(*(p.act(STATES[0], rng=np.random.default_rng(1)) for p in (loaded, policy)))


def test_loading_and_acting_import_no_ray(tmp_path):
    saved(policy_for(THREE, [Rule(when="x > 0", action=2, at_least=1)]), tmp_path)
    code = (
        "import sys, rllib_ntk; print(rllib_ntk.load_policy(sys.argv[1]).act([1, 0]), 'ray' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path], text=True).split() == [
        "2",
        "False",
    ]


@pytest.mark.parametrize(
    "keys",
    [
        {"network": "tests.networks:shared"},
        {"constraints": [Rule(when=on_the_right, action=0, at_least=0.9)]},
    ],
)
def test_code_is_imported_only_with_permission(tmp_path, keys):
    policy = policy_for(THREE, **keys)
    with pytest.raises(InputError, match="allow_code=True"):
        load_policy(saved(policy, tmp_path))
    np.testing.assert_array_equal(load_policy(tmp_path, allow_code=True).probs(STATES), policy.probs(STATES))


@pytest.mark.parametrize("kept", [0, 5, 200, -1])
def test_a_truncated_file_says_so(tmp_path, kept):
    (tmp_path / POLICY_FILE).write_bytes(policy_bytes(policy_for(THREE))[:kept])
    with pytest.raises(DamagedFile, match="truncated or damaged"):
        load_policy(tmp_path)


def test_a_newer_file_says_so(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT", storage.FORMAT + 1)
        saved(policy_for(THREE), tmp_path)
    with pytest.raises(InputError, match="newer version"):
        load_policy(tmp_path / POLICY_FILE)


def test_a_folder_without_a_policy_says_so(tmp_path):
    with pytest.raises(InputError, match="there is no policy at"):
        load_policy(tmp_path)
