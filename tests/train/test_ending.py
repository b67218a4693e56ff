import json
from types import SimpleNamespace

import numpy as np
import pytest

from rllib_ntk.enforce import enforcer_for
from rllib_ntk.evaluate.history import History
from rllib_ntk.storage.progress import Progress
from rllib_ntk.train import ending, finisher
from rllib_ntk.verify.proof import Proof
from tests.known_policies import by_name, experiment_on, fixed_policy
from tests.stored_runs import local_finisher
from tests.tiny_envs import Toll

ORIGIN = np.zeros((1, 2), np.float32)
TRAINED = Progress(episodes=2000, env_steps=8000, lengths=[4])


def toll(limit, constraints=(), algorithm=None, **env_config):
    budget = {"name": "toll", "cost": "info.cost", "at_most": limit}
    return experiment_on(Toll, constraints, [budget], algorithm, **env_config)


def finish(experiment, chances, progress=TRAINED):
    """The candidates take the toll road with these chances, so each returns and costs four times its own."""
    policies = {name: fixed_policy(experiment, [1 - p, p]) for name, p in chances.items()}
    weights = {name: policy.weights() for name, policy in policies.items()}
    policy, candidates = policies["last"], SimpleNamespace(shortlist=lambda last: dict(weights))
    history = History(np.array(progress.lengths), {}, frozenset(["cost"]), progress.env_steps)
    summary = ending.Ending(
        experiment, policy, progress, history, print, local_finisher(experiment, policy)
    ).run(candidates, enforcer_for(policy, experiment.algorithm).state())
    json.dumps(summary, allow_nan=False)
    return summary, policy.probs(ORIGIN)[0, 1]


def test_the_best_policy_that_can_be_shown_inside_is_saved():
    summary, p = finish(toll(2), {"last": 0.7, "timid": 0.1, "good": 0.4, "just outside": 0.52})
    assert (summary["policy"], summary["met"], p) == ("good", True, pytest.approx(0.4))
    assert summary["judged"]["mean_return"] == pytest.approx(1.6, abs=0.1)


def test_where_none_is_feasible_the_closest_is_saved_and_the_summary_says_so():
    summary, _ = finish(toll(1), {"last": 0.9, "closer": 0.5})
    assert (summary["policy"], summary["met"], summary["verdicts"][0]["verdict"]) == (
        "closer",
        False,
        "not met",
    )
    assert summary["conclusion"].startswith("No policy was found that meets the budgets")


def test_judging_goes_on_only_while_a_budget_is_undecided():
    clear, close = (finish(toll(limit), {"last": 0.5})[0] for limit in (3, 2.05))
    assert clear["met"] and close["met"]
    assert clear["judged"]["episodes"] == 1000 < close["judged"]["episodes"] < 50_000


def test_judge_episodes_is_exact():
    summary, _ = finish(toll(2, algorithm={"judge_episodes": 77}), {"last": 0.5})
    assert summary["judged"]["episodes"] == 77


@pytest.mark.parametrize("enforce", ["project", "fictitious_returns"])
def test_a_candidate_never_ships_with_a_broken_point(enforce):
    point = {"at": {"x": 0}, "action": 1, "at_least": 0.3}
    _, p = finish(toll(0.8, [point], {"enforce": enforce}), {"last": 0.6, "cheap": 0.1})
    assert p == pytest.approx(0.3 if enforce == "project" else 0.6, abs=0.01)
    assert p >= 0.3


@pytest.mark.parametrize(("length", "lengths"), [(None, []), (150, [150])])
def test_a_short_run_with_long_episodes_finishes_in_few_steps(monkeypatch, length, lengths):
    for module in "train.ending", "evaluate.judging":
        monkeypatch.setattr(f"rllib_ntk.{module}.MIN_STEPS", 300)
    monkeypatch.setattr("rllib_ntk.evaluate.judging.SPARE_STEPS", 0)
    progress = Progress(episodes=len(lengths), env_steps=150, lengths=lengths)
    summary, _ = finish(toll(1000, length=length), {"last": 0.5, "other": 0.4}, progress)
    assert summary["policy"] == "last" and summary["judged"]["env_steps"] <= 600
    assert summary["verdicts"][0]["verdict"] == "too few episodes"


REGION = {"name": "east", "within": {"x": [0.5, 1]}, "action": 1, "at_least": 0.9}


@pytest.mark.parametrize(("enforce", "word"), [("project", "proved"), ("none", "held by the guard")])
def test_regions_are_repaired_under_project_only(enforce, word):
    summary, p = finish(
        experiment_on(Toll, [REGION], algorithm={"enforce": enforce}), {"last": 0.5}, Progress()
    )
    assert summary["verdicts"][0]["verdict"] == word
    assert (p == 0.5) == (enforce == "none")


def test_a_repair_that_breaks_a_point_is_undone_with_its_proof(monkeypatch):
    experiment = experiment_on(Toll, [{"name": "here", "at": {"x": 0}, "action": 0, "at_least": 0.4}, REGION])

    def careless(policy, *_):
        policy.load_weights(fixed_policy(experiment, [0.01, 0.99]).weights())
        return {"east": Proof("proved", "proved", "", "")}

    monkeypatch.setattr(finisher, "repair", careless)
    summary, p = finish(experiment, {"last": 0.5}, Progress())
    assert (p, by_name(summary["verdicts"])["east"]["verdict"]) == (0.5, "held by the guard")
