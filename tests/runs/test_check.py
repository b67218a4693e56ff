import numpy as np
import pytest
from gymnasium import spaces

from rllib_ntk.errors import InputError
from rllib_ntk.runs.check import check
from tests.known_policies import by_name, experiment_on
from tests.tiny_envs import Plane, Toll


def checked(env, constraints=(), budgets=(), **env_config):
    return check(experiment_on(env, constraints, budgets, **env_config), steps=400, seconds=600)


def rule(name, when, action=0, at_least=0.9):
    return {"name": name, "when": when, "action": action, "at_least": at_least}


def notes(*rules):
    """Those of the last one, by kind."""
    return {note["kind"]: note for note in checked(Plane, rules)["entries"][-1]["notes"]}


def test_a_sound_rule_has_its_words_its_rate_and_no_notes():
    (entry,) = checked(Plane, [rule("east", "x > 0.5")])["entries"]
    assert "x > 0.5" in entry["words"]
    assert (entry["firing_rate"], entry["notes"]) == (pytest.approx(0.25, abs=0.07), [])


@pytest.mark.parametrize(("when", "kind"), [("x > 5", "never fires"), ("x < 5", "always fires")])
def test_a_constant_rule_comes_with_the_range_of_its_features(when, kind):
    assert notes(rule("r", when))[kind]["ranges"] == {"x": pytest.approx([-1, 1], abs=0.05)}


def test_a_conflict_names_the_winner_and_a_state_where_both_fire():
    found = notes(rule("bystander", "y > -5", [0, 1]), rule("east", "x > 0"), rule("north", "y > 0", 1))
    assert list(found) == ["conflict"]
    assert "to 'east' at" in found["conflict"]["text"]
    assert min(found["conflict"]["state"]) > 0


def test_regions_conflict_where_no_rollout_goes():
    box = {"within": {"x": [0.5, 1]}, "at_least": 0.9}
    entry = checked(Toll, [box | {"action": 0}, box | {"action": 1}])["entries"][1]
    assert [note["kind"] for note in entry["notes"]] == ["never fires", "conflict", "shadowed"]


def test_a_rule_that_always_yields_or_adds_nothing_is_shadowed():
    assert "shadowed" in notes(rule("wide", "x > 0"), rule("opposed", "x > 0.5", 1))
    assert (
        "'wide'" in notes(rule("wide", "x > 0"), rule("weaker", "x > 0.5", [0, 1], 0.8))["shadowed"]["text"]
    )
    assert not notes(rule("wide", "x > 0"), rule("stronger", "x > 0.5", 0, 0.99))


def test_of_two_equal_rules_only_the_second_is_shadowed():
    first, second = checked(Plane, [rule("a", "x > 0"), rule("b", "x > 0")])["entries"]
    assert (len(first["notes"]), len(second["notes"])) == (0, 1)


def test_opposed_rules_touch_unless_there_is_a_gap():
    assert notes(rule("east", "x > 0.2"), rule("west", "x < 0.2", 1))["touch"]["state"][0] == pytest.approx(
        0.2, 1e-3
    )
    assert not notes(rule("east", "x > 0.2"), rule("west", "x < 0.19", 1))
    assert not notes(rule("east", "x > 0.2", 0, 0.4), rule("west", "x < 0.2", 1, 0.4))


def test_the_shield_is_compared_with_a_random_policy():
    rollouts = checked(
        Plane, [rule("pay", "x < 5", 1, 1)], pay=lambda _, a: a, actions=spaces.Discrete(3, start=-1)
    )
    assert rollouts["rollouts"]["shielded"]["mean_return"] == 8
    assert rollouts["rollouts"]["random"]["mean_return"] == pytest.approx(0, abs=1)


@pytest.mark.parametrize(("high", "mean"), [(10, 9), (np.inf, 8.5)])
def test_the_shield_keeps_box_actions_in_their_interval(high, mean):
    actions = spaces.Box(2, high, (1,), np.float32)
    found = checked(Plane, [rule("r", "x < 5", {0: [8, None]}, 1)], pay=lambda _, a: a[0], actions=actions)
    assert found["rollouts"]["shielded"]["mean_return"] == pytest.approx(8 * mean, abs=1)


def test_budgets_are_costed_and_a_missing_key_is_told():
    budgets = [{"name": key, "cost": f"info.{key}", "at_most": 1} for key in ("cost", "damage")]
    found = by_name(checked(Toll, budgets=budgets)["entries"])
    assert (found["cost"]["mean_cost"], found["cost"]["notes"]) == (pytest.approx(2, abs=0.3), [])
    assert "Keys seen: cost" in found["damage"]["notes"][0]["text"]


def test_a_misspelt_key_is_refused():
    with pytest.raises(InputError, match="Did you mean 'cost'"):
        checked(Toll, budgets=[{"cost": "info.cots", "at_most": 1}])


def test_a_rollout_without_end_stops_at_its_steps_or_its_seconds():
    experiment = experiment_on(Toll, length=None)
    assert 100 <= check(experiment, steps=100, seconds=600)["states"] < 200
    assert check(experiment, steps=10**6, seconds=0)["rollouts"]["random"]["cut_episodes"] == 1
