"""A run's state as earlier releases stored it, in a checkpoint or through RLlib, brought up to date."""

from typing import Any

import numpy as np

from rllib_ntk.constraints.problem import Problem
from rllib_ntk.runs.progress import Progress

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
    learner = learner | {
        "scaling_is_a_guess": not progress.updates,
        "lagrangian": learner["lagrangian"] | {"length": np.array(np.mean(progress.lengths or [0]))},
        "replay": [],
    }
    return state | {"format": STATE_FORMAT, "progress": progress.state(), "learner": learner, "rules": None}
