import json
from contextlib import closing

import numpy as np
import pytest

from rllib_ntk.errors import InputError
from rllib_ntk.evaluate.history import History
from rllib_ntk.evaluate.playing import Player
from rllib_ntk.runs import evaluation
from rllib_ntk.runs.evaluation import evaluate
from tests.known_policies import by_name, experiment_on, fixed_policy
from tests.tiny_envs import Lottery, Plane, Toll


def toll_verdict(p, episodes=100, history=None, price=1.0, **budget):
    experiment = experiment_on(Toll, budgets=[{"name": "toll", "cost": "info.cost"} | budget], price=price)
    result = evaluate(experiment, fixed_policy(experiment, [1 - p, p]), episodes, history=history)
    assert result["met"] == result["verdicts"][0]["ok"]
    json.dumps(result, allow_nan=False)
    return result["verdicts"][0]


@pytest.mark.parametrize("price", [1, 1000, 0.001])
@pytest.mark.parametrize(
    ("side", "limit", "word"),
    [
        ("at_most", 3, "met"),
        ("at_most", 1, "not met"),
        ("at_most", 2, "too few episodes"),
        ("at_least", 1, "met"),
        ("at_least", 3, "not met"),
    ],
)
def test_a_budget_is_judged_alike_at_any_scale(price, side, limit, word):
    verdict = toll_verdict(0.5, price=price, **{side: limit * price})
    assert verdict["verdict"] == word
    assert verdict["lower"] < 2 * price < verdict["upper"]


def test_a_rare_cost_is_not_certified_by_a_sample_that_missed_it():
    trained = History(costs={"toll": np.array([0, 1000.0])}, info_seen=frozenset(["cost"]))
    assert toll_verdict(0, history=trained, price=1000, at_most=10)["verdict"] == "too few episodes"
    assert toll_verdict(0, 400, history=trained, price=1000, at_most=10)["verdict"] == "met"


def test_a_limit_of_zero_is_met_by_no_cost_and_broken_by_any():
    clean = toll_verdict(0, history=History(info_seen=frozenset(["cost"])), at_most=0)
    assert clean["verdict"] == "met"
    assert "3% of episodes" in clean["detail"]
    assert toll_verdict(0.01, at_most=0)["verdict"] == "not met"


def test_a_key_that_info_never_has_is_never_met():
    verdict = toll_verdict(0.5, cost="info.damage", at_most=100)
    assert (verdict["verdict"], verdict["ok"]) == ("never observed", False)
    assert "Keys seen: cost" in verdict["detail"]


def test_one_episode_decides_nothing():
    assert toll_verdict(1, episodes=1, at_most=100)["verdict"] == "too few episodes"


def test_an_environment_without_end_is_cut_and_certifies_nothing(monkeypatch):
    monkeypatch.setattr(evaluation, "LONGEST", 50)
    monkeypatch.setattr("rllib_ntk.evaluate.judging.LONGEST", 50)
    budget = {"cost": "info.cost", "over": "mean", "at_most": 2}
    experiment = experiment_on(Toll, budgets=[budget], length=None)
    result = evaluate(experiment, fixed_policy(experiment, [0, 1]))
    assert (result["episodes"], result["cut_episodes"], result["env_steps"]) == (1, 1, 50)
    assert (result["verdicts"][0]["verdict"], result["verdicts"][0]["mean"]) == ("too few episodes", 1)


def test_every_episode_started_is_counted_whole_across_chunks():
    log = []
    experiment = experiment_on(lambda: Lottery(log), budgets=[{"cost": "info.cost", "at_most": 1}])
    with closing(Player(experiment, experiment.problem(), chunk=7)) as player:
        played = player.play(fixed_policy(experiment, [0.5, 0.5]), 60, np.random.SeedSequence(0))
        again = player.play(fixed_policy(experiment, [0.9, 0.1]), 60, np.random.SeedSequence(0))
    totals = np.array([np.sum(steps, 0) for steps in log[:60]])
    assert len(log) == 120
    assert np.sort(played.returns) == pytest.approx(np.sort(totals[:, 1]))
    assert np.sort(played.costs[:, 0]) == pytest.approx(np.sort(totals[:, 2]))
    assert np.sort(again.returns) == pytest.approx(np.sort(played.returns))  # the same seeds for any policy


CONSTRAINTS = [
    {"name": "kept", "at": {"x": [0.5, 1]}, "action": 0, "at_least": 0.5},
    {"name": "half", "when": "y > 0", "action": 0, "at_least": 0.5},
    {"name": "loser", "when": "y > 0.5 and x < 0 or y < -0.5 and x < -0.5", "action": 1, "at_least": 0.6},
    {"name": "mask", "when": "x > 0.9", "action": 2, "at_most": 0},
    {"name": "idle", "when": "x > 5", "action": 1, "at_least": 0.9},
    {"name": "corner", "within": {"x": [0.999, 1], "y": [0.999, 1]}, "action": 0, "at_least": 0.9},
]


@pytest.mark.parametrize("guard", [True, False])
def test_each_rule_is_counted_with_and_without_the_guard(guard):
    experiment = experiment_on(Plane, CONSTRAINTS)
    # Action 0 has a probability of at least 0.5 exactly where x >= 0.
    policy = fixed_policy(experiment, [0.5, 0.499, 0.001], slopes=[4, 0, 0])
    result = evaluate(experiment, policy, 200, guard)
    found, held = by_name(result["verdicts"]), "held by the guard" if guard else "not met"
    words = [
        "met",
        held,
        "yields" if guard or not found["loser"]["broken"] else held,
        held,
        "never fired",
        "met",
    ]
    assert [entry["verdict"] for entry in result["verdicts"]] == words
    assert result["met"] == guard
    assert found["half"]["states"] == pytest.approx(800, abs=80)
    assert found["half"]["network_share"] == pytest.approx(0.5, abs=0.06)
    assert found["half"]["guarded_share"] == 1
    assert found["half"]["worst"]["state"].startswith("x=-0.9")
    assert found["loser"]["conflicts"] / found["loser"]["states"] == pytest.approx(2 / 3, abs=0.1)
    assert found["mask"]["network_share"] == 1
    assert (found["corner"]["states"], found["corner"]["box"]["network_share"]) == (0, 1)
    assert (result["guard_rate"] > 0) == guard


@pytest.mark.parametrize(("enforce", "word"), [("project", "not met"), ("fictitious_returns", "met")])
def test_points_are_held_to_the_tolerance_of_the_method(enforce, word):
    point = {"at": {"x": 0}, "action": 1, "at_least": 0.501}
    experiment = experiment_on(Toll, [point], algorithm={"enforce": enforce})
    (verdict,) = evaluate(experiment, fixed_policy(experiment, [0.5, 0.5]), 1)["verdicts"]
    assert verdict["verdict"] == word
    assert verdict["worst"]["margin"] == pytest.approx(-1e-3)


def test_the_seed_decides_the_episodes():
    experiment = experiment_on(Plane)
    policy = fixed_policy(experiment, [0.3, 0.3, 0.4])
    first, again, other = (evaluate(experiment, policy, 50, seed=seed) for seed in (0, 0, 1))
    assert first == again
    assert first["mean_return"] != other["mean_return"]
    assert first["mean_return"] == pytest.approx(8 * 0.3, abs=0.6)


def test_a_policy_for_other_spaces_is_refused():
    with pytest.raises(InputError, match="3 actions, but the policy was trained with 2 and 2"):
        evaluate(experiment_on(Plane), fixed_policy(experiment_on(Toll), [0.5, 0.5]))
