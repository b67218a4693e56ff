"""What `check` finds: each constraint and budget in words, how often it matters, and what looks wrong."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rllib_ntk.constraints.info import keys_in, unobserved
from rllib_ntk.constraints.problem import Condition, Limit, Problem
from rllib_ntk.constraints.sampling import states_in
from rllib_ntk.errors import InputError
from rllib_ntk.evaluate.playing import Played
from rllib_ntk.experiment.schema import Experiment
from rllib_ntk.runs.check.clashes import Clashes, Note, note
from rllib_ntk.runs.check.rollouts import roll_out

STEPS, SECONDS = 5000, 2.0  # for each rollout, whichever comes first
REGION_STATES = 500
MAX_RANGES = 12


def check(experiment: Experiment, steps: int = STEPS, seconds: float = SECONDS) -> dict[str, Any]:
    """`rollouts`: a random policy's figures, bare and shielded. `entries`: one for each constraint and budget."""
    problem = experiment.problem()
    guards = {"random": False} | ({"shielded": True} if problem.conditions else {})
    rollouts = {name: roll_out(experiment, problem, guard, steps, seconds) for name, guard in guards.items()}
    visited = np.concatenate([rollout.states for rollout in rollouts.values()])
    keys = sorted(set().union(*(rollout.played.info_seen for rollout in rollouts.values())))
    try:
        problem.check_info_keys(keys)
    except InputError as error:
        raise experiment.origins.error(("budgets",), str(error)) from None
    found = dict(_conditions(problem, visited, np.random.default_rng(experiment.seed)))
    played = rollouts[list(guards)[-1]].played  # budgets are judged with the guard on
    for column, limit in enumerate(problem.limits):
        found[limit.name] = _budget(limit, played.costs[:, column], keys)
    return {
        "features": list(problem.observations.names),
        "states": len(visited),
        "rollouts": {name: _figures(rollout.played) for name, rollout in rollouts.items()},
        "entries": [
            {"name": entry.name, "kind": entry.kind, "words": problem.describe(str(entry.name)), "notes": []}
            | found.get(str(entry.name), {})
            for entry in (*problem.constraints, *problem.budgets)
        ],
    }


def _figures(played: Played) -> dict[str, Any]:
    return {key: value for key, value in played.figures().items() if key != "guard_rate"}


def _conditions(problem: Problem, visited: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[str, Any]]:
    """Regions can clash where a random policy never goes, so states are drawn from them too."""
    if not problem.conditions:
        return
    count = min(REGION_STATES, len(visited))
    drawn = [states_in(problem, region, count, rng) for region in problem.conditions if region.box]
    clashes = Clashes(problem, np.concatenate([visited, *drawn]))
    for index, condition in enumerate(problem.conditions):
        share, notes = float(clashes.fired[: len(visited), index].mean()), list(clashes.notes(index))
        if share in (0, 1):
            notes.insert(0, _constant(problem, condition, visited, bool(share)))
        yield condition.name, {"firing_rate": share, "notes": notes}


def _constant(problem: Problem, condition: Condition, visited: np.ndarray, always: bool) -> Note:
    features = condition.test.features or range(problem.observations.size)
    ranges = {
        problem.observations.names[i]: [float(visited[:, i].min()), float(visited[:, i].max())]
        for i in features[:MAX_RANGES]
    }
    seen = ", ".join(f"{name} from {low:.4g} to {high:.4g}" for name, (low, high) in ranges.items())
    kind = "always fires" if always else "never fires"
    return note(kind, f"It {kind} in these rollouts. They saw {seen}.", ranges=ranges)


def _budget(limit: Limit, costs: np.ndarray, keys: list[str]) -> dict[str, Any]:
    notes = [
        note(
            "never observed",
            f"info.{fact} was never observed. Keys seen: {', '.join(keys_in(keys)) or 'none'}.",
        )
        for fact in unobserved(limit.reads, keys)
    ]
    return {"mean_cost": float(costs.mean()), "limit": limit.limit, "notes": notes}
