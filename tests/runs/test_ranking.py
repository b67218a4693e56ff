from hypothesis import given, settings
from hypothesis import strategies as st

from rllib_ntk.experiment.loading import experiment_from
from rllib_ntk.runs.progress import Progress
from rllib_ntk.runs.ranking import TrialRecord, ranking
from rllib_ntk.runs.score import score, shortfall

returns = st.floats(allow_nan=False, allow_infinity=False)


@settings(derandomize=True, deadline=None)
@given(returns, returns, st.floats(min_value=1e-12, max_value=1e12))
def test_no_return_makes_up_for_a_shortfall(one, other, missed):
    assert score(0, max(one, other)) >= score(0, min(one, other)) > score(0, None)
    assert score(0, None) > score(missed, one) > score(2 * missed, other)


def test_a_score_tells_close_returns_apart():
    assert score(0, 500.001) > score(0, 500) > score(0, -1e-6) > score(0, -2e-6)


def test_the_shortfall_adds_what_each_budget_and_the_points_miss_by():
    budgets = [
        {"name": "cap", "cost": "1", "at_most": 10},
        {"name": "floor", "cost": "1", "at_least": 4},
        {"name": "never", "cost": "1", "at_most": 0},
    ]
    problem = experiment_from({"env": "CartPole-v1", "budgets": budgets}).problem()
    assert shortfall(problem, Progress(costs=[[15, 8, 0], [5, 0, 0]]), -1e-6) == 0
    assert shortfall(problem, Progress(costs=[[15, 3, 2]]), -0.125) == 0.5 + 0.25 + 2 + 0.125


def trial(setting, seed, ok, mean_return):
    record = TrialRecord(f"{setting}{seed}", {"x": setting}, seed)
    verdicts = [{"name": "cap", "ok": ok}]
    record.finish(
        {"env_steps": 1, "mean_return": -1, "verdicts": verdicts, "judged": {"mean_return": mean_return}}
    )
    return record


def test_settings_are_ranked_by_what_they_met_and_then_by_their_mean_over_seeds():
    outcomes = {
        "reckless": [(False, 900), (False, 900)],
        "lucky": [(True, 100), (True, 0)],
        "borderline": [(True, 500), (False, 500)],
        "steady": [(True, 60), (True, 60)],
        "crashes": [(True, 400)],
    }
    trials = [trial(name, seed, *each) for name, seeds in outcomes.items() for seed, each in enumerate(seeds)]
    ranked = ranking([*trials, TrialRecord("crashes1", {"x": "crashes"}, 1, error="boom")])
    assert [(entry["parameters"]["x"], entry["met"], entry["mean_return"]) for entry in ranked] == [
        ("steady", True, 60),
        ("lucky", True, 50),
        ("borderline", False, 500),
        ("crashes", False, 400),
        ("reckless", False, 900),
    ]
    assert ranked[0]["folders"] == ["steady0", "steady1"]
