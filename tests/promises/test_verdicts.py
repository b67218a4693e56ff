"""Nothing is called met that is not, judged by what the environment itself knows."""

import json

import numpy as np
import pytest

from rllib_ntk import ConstrainedPGConfig, load_policy
from rllib_ntk.runs.evaluation import evaluate_run
from tests.cli.running import refusal, run
from tests.known_policies import by_name
from tests.promises.witnesses import Reporter

ADVICE = {"name": "advice", "when": "obs[0] > 0", "action": 0, "at_least": 0.8}
NEVER = {"name": "never", "when": "obs[1] > 0.5", "action": 0, "at_most": 0}


def budgets(limit, *costs):
    return [{"name": f"b{i}", "cost": cost, "at_most": limit} for i, cost in enumerate(costs)]


def words(found):
    return [entry["verdict"] for entry in (found["verdicts"] if isinstance(found, dict) else found)]


def printed(command, folder, *options, status):
    return json.loads(run(command, folder, "--json", *options, status=status).stdout)


def test_costs_are_read_on_the_step_that_gave_them(train):
    costs = "info.array[1]", "info.inner.list[0]", {"call": "tests.promises.witnesses:from_the_array"}
    summary = train("Recycler", budgets=budgets(2, *costs))
    assert [(entry["verdict"], entry["mean"]) for entry in summary["verdicts"]] == [("not met", 9)] * 3


def test_a_disaster_that_training_saw_is_allowed_for_on_every_way_in(write, tmp_path):
    file = write("Breakdown", 6000, env_config={"rate": 0.005, "wear": 0.2}, budgets=budgets(2, "info.cost"))
    algo = (
        ConstrainedPGConfig.from_file(file, {"algorithm.judge_episodes": 60})
        .run(out=tmp_path / "run")
        .build_algo()
    )
    while not algo.done:
        algo.train()
    results = [
        algo.finish(),
        algo.evaluate(60),
        *(evaluate_run(tmp_path / "run", 60, seed=seed) for seed in range(4)),
    ]
    algo.stop()
    verdicts = [result["verdicts"][0] for result in results]
    assert min(entry["mean"] for entry in verdicts) < 2  # some sample missed it
    assert all(not entry["ok"] and entry["cost_size"] >= 1000 for entry in verdicts)


@pytest.mark.parametrize(("episodes", "word"), [(2990, "too few episodes"), (3000, "met")])
def test_a_cost_that_never_came_has_one_verdict_in_any_units(train, tmp_path, episodes, word):
    same = [
        {"name": f"b{scale}", "cost": f"{scale} * info.broke", "at_most": scale / 1000}
        for scale in (1, 1000, 0.001)
    ]
    train("Breakdown", env_config={"rate": 0}, budgets=same, algorithm={"judge_episodes": 10})
    found = evaluate_run(tmp_path / "run", episodes)
    assert words(found) == [word] * 3
    assert ("assuming that no episode's cost is above 1000" in found["verdicts"][1]["detail"]) == (
        word == "met"
    )


def test_worst_takes_the_place_of_an_assumption_and_few_episodes_certify_nothing(train, tmp_path):
    limits = [
        {"name": "stated", "cost": "info.cost", "at_most": 5, "worst": 20},
        {"name": "huge", "cost": "info.cost", "at_most": 5, "worst": 1e9},
        {"name": "zero", "cost": "info.broke", "at_most": 0},
    ]
    stated, huge, zero = train("Breakdown", env_config={"rate": 0, "wear": 0.2}, budgets=limits)["verdicts"]
    assert words([stated, huge, zero]) == ["met", "too few episodes", "met"]
    assert "assuming" not in stated["detail"]
    assert words(evaluate_run(tmp_path / "run", 1)) == ["too few episodes"] * 3


def test_what_info_never_holds_is_never_met(train, write):
    costs = "info.costs[2]", "info.outcome == 'colision'", "info.stats.damage", "info.costs[0].deep"
    assert words(train("Reporter", budgets=budgets(0.05, *costs))) == ["never observed"] * 4
    assert "Did you mean 'stats.hit'" in refusal(
        "check", write("Reporter", budgets=budgets(1, "info.stats.hits"))
    )


def test_a_key_that_is_renamed_after_training_is_missed(train, tmp_path, monkeypatch):
    assert train("Reporter", budgets=budgets(0.5, "info.stats.hit"))["met"]
    monkeypatch.setattr(Reporter, "key", "struck")
    assert words(printed("evaluate", tmp_path / "run", status=1)) == ["never observed"]


def test_a_start_outside_the_set_counts(train):
    (entry,) = train("BadStart", budgets=[{"stay_in": "obs[0] < 0.5", "probability": 0.95}])["verdicts"]
    assert (entry["verdict"], entry["mean"]) == ("not met", 1)


def test_a_mask_outranks_earlier_advice_which_is_said_to_yield(train, tmp_path):
    summary = train("Drift", constraints=[ADVICE, NEVER])
    assert words(summary) == ["yields", "held by the guard"]
    assert summary["met"] and "everything but advice" in summary["conclusion"]
    assert load_policy(tmp_path / "run").probs([[0.9, 0.9]])[0, 0] == 0
    advice, never = json.loads(run("verify", tmp_path / "run", "--json", status=None).stdout)
    assert (advice["guard"], advice["yields_to"], never["guard"]) == ("yields", ["never"], "holds")


def test_a_mask_that_loses_to_another_fails_every_command(train, tmp_path):
    summary = train("Drift", constraints=[ADVICE | {"at_least": 1}, NEVER])
    assert words(summary) == ["held by the guard", "yields"]
    assert not summary["met"] and "forbidden action" in summary["conclusion"]
    assert words(printed("evaluate", tmp_path / "run", status=1)) == words(summary)
    x, y = by_name(printed("verify", tmp_path / "run", status=1))["never"]["conflict"]
    assert x > 0 and y > 0.5
    assert "never (yields)" in refusal("export", tmp_path / "run", "--out", tmp_path / "policy.onnx")
    run("export", tmp_path / "run", "--out", tmp_path / "policy.onnx", "--force")


def test_verifying_nothing_is_no_success(train, tmp_path):
    train("Drift")
    assert printed("verify", tmp_path / "run", status=1) == []


def test_a_proof_covers_where_training_went_outside_the_space(train, tmp_path):
    region = {"name": "danger", "within": {"obs[0]": [0.5, 1]}, "action": 0, "at_most": 0.01}
    (entry,) = train("Wanderer", constraints=[region])["verdicts"]
    (proof,) = printed("verify", tmp_path / "run", status=0)
    assert all("obs[1] from -1 to 90" in each["detail"] for each in (entry, proof))
    states = np.random.default_rng(0).uniform([0.5, -1], [1, 90], (2000, 2))
    assert load_policy(tmp_path / "run").probs(states, guard=False)[:, 0].max() <= 0.01


def test_a_rule_is_judged_on_states_that_it_was_not_fitted_to(train, tmp_path):
    rule = {"name": "r", "when": "obs[0] > 0.5", "action": 1, "at_least": 0.9}
    summary = train("Drift", env_config={"size": 100}, constraints=[rule], algorithm={"guard": False})
    (entry,), (fresh,) = summary["verdicts"], evaluate_run(tmp_path / "run")["verdicts"]
    assert entry["network_share"] == pytest.approx(fresh["network_share"], abs=0.15)
    assert entry["verdict"] == fresh["verdict"] == "not met"


def test_the_guard_rate_counts_a_mask_that_removes_less_than_the_likeliest_action(train):
    mask = {"when": "obs[0] > 0", "action": 1, "at_most": 0}
    assert train("Drift", constraints=[mask], algorithm={"enforce": "none"})["guard_rate"] == pytest.approx(
        0.5, abs=0.1
    )


def test_a_finished_algorithm_gives_out_the_policy_that_was_judged(write, tmp_path):
    region = {"name": "east", "within": {"obs[0]": [0.5, 1]}, "action": 1, "at_least": 0.99}
    algo = (
        ConstrainedPGConfig.from_file(write("Drift", constraints=[region, NEVER]))
        .run(out=tmp_path / "run")
        .build_algo()
    )
    while not algo.done:
        algo.train()
    judged = (tmp_path / "run" / "policy.safetensors").read_bytes()
    algo.save_run()
    saved = algo.save_to_path(tmp_path / "saved")
    assert algo.evaluate(5, guard=False)["verdicts"][0]["box"]["broken"] == 0
    restored = type(algo).from_checkpoint(saved)
    for policy in algo.policy, load_policy(saved), restored.policy:
        np.testing.assert_equal(policy.weights(), load_policy(tmp_path / "run").weights())
    algo.stop()
    restored.stop()
    assert (tmp_path / "run" / "policy.safetensors").read_bytes() == judged
    assert json.loads((tmp_path / "run" / "summary.json").read_text())["finished"]
