from hypothesis import given, settings
from hypothesis import strategies as st

from rllib_ntk.evaluate.standing import Standing, shortfall
from rllib_ntk.experiment.loading import experiment_from
from rllib_ntk.storage.sweeps import TrialRecord, ranking

returns = st.floats(allow_nan=False, allow_infinity=False)


def score(missed, mean_return):
    return Standing(missed, mean_return).score


@settings(derandomize=True, deadline=None)
@given(returns, returns, st.floats(min_value=1e-12, max_value=1e12))
def test_no_return_makes_up_for_a_shortfall(one, other, missed):
    assert score(0, max(one, other)) >= score(0, min(one, other)) > score(0, None)
    assert score(0, None) > score(missed, one) > score(2 * missed, other)


def test_a_score_tells_close_returns_apart():
    assert score(0, 500.001) > score(0, 500) > score(0, -1e-6) > score(0, -2e-6)


def test_the_shortfall_adds_what_each_budget_misses_by():
    budgets = [
        {"name": "cap", "cost": "1", "at_most": 10},
        {"name": "floor", "cost": "1", "at_least": 4},
        {"name": "never", "cost": "1", "at_most": 0},
    ]
    problem = experiment_from({"env": "CartPole-v1", "budgets": budgets}).problem()
    assert shortfall(problem.limits, [10, 4, 0]) == 0
    assert shortfall(problem.limits, [15, 3, 2]) == 0.5 + 0.25 + 2


def trial(setting, seed, cost, mean_return):
    record = TrialRecord(f"{setting}{seed}", {"x": setting}, seed)
    verdicts = [
        {"name": "cap", "kind": "budget", "ok": cost < 1, "mean": cost, "limit": 1, "sense": "at_most"}
    ]
    record.finish(
        {"env_steps": 1, "mean_return": -1, "verdicts": verdicts, "judged": {"mean_return": mean_return}}
    )
    return record


def test_settings_are_ranked_by_what_they_met_and_then_by_their_mean_over_seeds():
    outcomes = {
        "reckless": [(9, 900), (9, 900)],
        "close": [(1.1, 70), (1.1, 70)],
        "lucky": [(0, 100), (0, 0)],
        "borderline": [(0, 500), (1, 500)],
        "steady": [(0.9, 60), (0.9, 60)],
        "crashes": [(0, 400)],
    }
    trials = [trial(name, seed, *each) for name, seeds in outcomes.items() for seed, each in enumerate(seeds)]
    ranked = ranking([*trials, TrialRecord("crashes1", {"x": "crashes"}, 1, error="boom")])
    assert [(entry["parameters"]["x"], entry["met"], entry["mean_return"]) for entry in ranked] == [
        ("steady", True, 60),
        ("lucky", True, 50),
        ("borderline", False, 500),
        ("crashes", False, 400),
        ("close", False, 70),
        ("reckless", False, 900),
    ]
    assert ranked[0]["folders"] == ["steady0", "steady1"]
