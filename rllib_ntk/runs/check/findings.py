"""What `check` finds: each constraint and budget in words, how often it matters, and what looks wrong."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rllib_ntk.constraints.action_mask import unused_advice
from rllib_ntk.constraints.info import keys_in, unobserved
from rllib_ntk.constraints.problem import MASK, Condition, Limit, Problem
from rllib_ntk.constraints.sampling import states_in
from rllib_ntk.errors import InputError
from rllib_ntk.evaluate.phrases import counted
from rllib_ntk.evaluate.playing import Played
from rllib_ntk.experiment.schema import Experiment
from rllib_ntk.runs.check.clashes import Clashes, Note, note
from rllib_ntk.runs.check.rollouts import Trial, roll_out

STEPS, SECONDS = 5000, 2.0  # for each rollout, whichever comes first
REGION_STATES = 500
MAX_RANGES = 12


def check(experiment: Experiment, steps: int = STEPS, seconds: float = SECONDS) -> dict[str, Any]:
    """`rollouts`: a random policy's figures, bare and shielded. `entries`: one for each constraint and budget."""
    problem = experiment.problem()
    guards = {"random": False} | ({"shielded": True} if problem.conditions or problem.requirements else {})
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
    found |= _counted(problem, rollouts["random"], rollouts[list(guards)[-1]])
    named = [(MASK, "mask")] * bool(problem.mask)
    named += [(str(entry.name), entry.kind) for entry in (*problem.constraints, *problem.budgets)]
    unused = experiment.unused_mask(problem)
    return {
        "remarks": [unused_advice(unused)] if unused else [],
        "features": list(problem.observations.names),
        "states": len(visited),
        "rollouts": {name: _figures(rollout.played) for name, rollout in rollouts.items()},
        "entries": [
            {"name": name, "kind": kind, "words": problem.describe(name), "notes": []} | found.get(name, {})
            for name, kind in named
        ],
    }


def _figures(played: Played) -> dict[str, Any]:
    return {key: value for key, value in played.figures().items() if key != "guard_rate"}


def _counted(problem: Problem, bare: Trial, shielded: Trial) -> dict[str, Any]:
    """How often a random action breaks each `require`, and where even the guard finds no action."""
    found: dict[str, Any] = {}
    for column, name in enumerate(problem.counted):
        found[name] = {"notes": []} | (
            {"breaking_rate": float(bare.broken[:, column].mean())}
            if column < len(problem.requirements)
            else {}
        )
        if len(states := shielded.states[shielded.broken[:, column]]):
            where = problem.describe_state(states[0])
            text = f"No action was found for it on {counted(len(states), 'step')}, for one at {where}."
            found[name]["notes"].append(note("impossible", text, state=states[0].tolist()))
    return found


def _conditions(problem: Problem, visited: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[str, Any]]:
    """Regions can clash where a random policy never goes, so states are drawn from them too."""
    if not problem.conditions:
        return
    count = min(REGION_STATES, len(visited))
    drawn = [states_in(problem, region, count, rng) for region in problem.conditions if region.box]
    clashes = Clashes(problem, np.concatenate([visited, *drawn]))
    told: dict[str, list[Note]] = {}
    for index, condition in enumerate(problem.conditions):
        share, notes = float(clashes.fired[: len(visited), index].mean()), list(clashes.notes(index))
        if share in (0, 1):
            notes.insert(0, _constant(problem, condition, visited, bool(share)))
        earlier = told.setdefault(
            name := str(condition.declaration.name), []
        )  # a mask on many parts has several
        earlier += [each for each in notes if each not in earlier]
        yield name, {"firing_rate": share, "notes": earlier}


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
