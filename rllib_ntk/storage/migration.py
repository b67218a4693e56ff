"""A run's state as earlier releases stored it, in a checkpoint or through RLlib, brought up to date."""

from typing import Any

import numpy as np

from rllib_ntk.constraints.problem import Problem
from rllib_ntk.storage.progress import Progress

STATE_FORMAT = 2


def migrated(state: dict[str, Any], problem: Problem) -> dict[str, Any]:
    """The same state in the present format. `state` itself is left as it is."""
    return _from_format_1(state, problem) if "format" not in state else state


def _from_format_1(state: dict[str, Any], problem: Problem) -> dict[str, Any]:
    learner, counters = state["learner"], dict(state["progress"])
    conditions = {condition.name for condition in problem.conditions}
    in_file_order = [entry.name for entry in problem.constraints if entry.name in conditions]
    del counters["cost_moments"]
    counters["info_seen"] = counters.pop("info_keys") + [
        f"outcome == {text!r}" for text in counters["outcomes"]
    ]
    counters["fired"] = dict(zip(in_file_order, counters["fired"], strict=False))
    progress = Progress(**counters)
    low, high = problem.observations.low.copy(), problem.observations.high.copy()
    if learner["statistics"]["count"]:
        continuous = problem.observations.categories == 0
        low[continuous], high[continuous] = learner["statistics"]["low"], learner["statistics"]["high"]
    progress.widen(problem, low, high)
    return state | {
        "format": STATE_FORMAT,
        "rules": None,
        "progress": progress.state(),
        "learner": _learner(learner, progress, len(learner["lagrangian"]["costs"])),
        "runners": {index: runner and _runner(runner) for index, runner in state["runners"].items()},
    }


def _learner(old: dict[str, Any], progress: Progress, budgets: int) -> dict[str, Any]:
    agent = {"optimiser": old["optimisers"]["policy"], "schedule": old["pace"]}
    if old["critics"]:
        agent["value_function"] = {
            "critics": old["critics"],
            "optimiser": old["optimisers"]["critics"],
            "replay": [],
            "longest_episode": old["longest_episode"],
            "centre": np.zeros(1 + budgets),
            "endings": [],
        }
    lagrangian = {name: value for name, value in old["lagrangian"].items() if name != "cost_variance"}
    lagrangian["controller"] = [*lagrangian["controller"], np.zeros(budgets)]
    costs = np.reshape(progress.costs, (len(progress.returns), budgets))
    return {
        "policy": old["policy"],
        "rng": old["rng"],
        "normaliser": old["statistics"] | {"guessed": not progress.updates},
        "lagrangian": lagrangian | {"window": np.column_stack([progress.lengths, progress.returns, costs])},
        "agent": agent,
        "enforcer": {"memory": old["memory"], "duals": old["pressure"]},
    }


def _runner(old: dict[str, Any]) -> dict[str, Any]:
    totals = [episode["totals"] if episode else 0.0 for episode in old["lanes"]]
    return old | {"episodes": old["lanes"], "totals": totals, "noise": [], "memory": [], "cost_memory": []}
