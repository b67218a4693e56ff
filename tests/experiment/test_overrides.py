import pytest

from rllib_ntk.errors import InputError
from rllib_ntk.experiment.loading import experiment_from, load_experiment, with_overrides
from rllib_ntk.experiment.schema import Stop


@pytest.mark.parametrize(
    "overrides",
    [
        ["algorithm.lr=1e-4", "algorithm.hidden=[8, 8]", "constraints.falling_left.at_least=0.8", "seed=011"],
        {"algorithm.lr": 1e-4, "algorithm.hidden": [8, 8], "constraints.1.at_least": 0.8, "seed": 11},
    ],
)
def test_only_the_named_entries_change(overrides):
    original = load_experiment("cartpole")
    changed = with_overrides(original, overrides)
    assert (changed.algorithm.lr, list(changed.algorithm.hidden), changed.seed) == (1e-4, [8, 8], 11)
    assert [constraint.at_least for constraint in changed.constraints] == [0.95, 0.8]
    assert changed.stop == original.stop
    assert changed == load_experiment("cartpole", overrides)
    assert original == load_experiment("cartpole")


def test_any_stop_replaces_all_of_the_files():
    changed = load_experiment("cartpole", ["stop.seconds=5", "stop.env_steps=1e3"])
    assert changed.stop == Stop(seconds=5, env_steps=1000)


def test_a_name_may_hold_a_dot_and_a_value_an_equals_sign():
    base = experiment_from({"env": "CartPole-v1", "budgets": [{"name": "x1.5", "cost": "x", "at_most": 1}]})
    (budget,) = with_overrides(base, ["budgets.x1.5.at_most=2", "budgets.0.cost=x >= 1.5"]).budgets
    assert (budget.cost, budget.at_most) == ("x >= 1.5", 2)


def test_a_part_of_a_stated_list_can_be_set():
    changed = load_experiment("cartpole", ["algorithm.hidden=[8, 8]", "algorithm.hidden.1=4"])
    assert list(changed.algorithm.hidden) == [8, 4]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("algorithm.lr", "KEY=VALUE"),
        ("algorithm.gama=0.9", "Did you mean 'gamma'"),
        ("algoritm.lr=0.1", "Did you mean 'algorithm'"),
        ("lr=0.1", "belongs under `algorithm:`"),
        ("algorithm.lr=fast", "must be a number"),
        ("algorithm.hidden=[8", "not valid YAML"),
        ("constraints.faling_left.at_least=0.9", "Did you mean 'falling_left'"),
        ("constraints.2.at_least=0.9", "from 0 to 1"),
        ("constraints.0.at_least=95", "0.95"),
        ("budgets.crash.at_most=1", "budgets"),
        ("env.id=3", "single value"),
    ],
)
def test_mistakes_name_the_override(override, message):
    with pytest.raises(InputError, match=message) as refusal:
        load_experiment("cartpole", [override])
    assert f"--set {override}" in str(refusal.value)
