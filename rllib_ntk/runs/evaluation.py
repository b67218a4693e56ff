"""Judge a policy on fresh episodes: its return, its constraints and its budgets."""

from collections.abc import Mapping
from contextlib import closing
from os import PathLike
from typing import Any

import numpy as np

from rllib_ntk.constraints.problem import Problem
from rllib_ntk.errors import InputError
from rllib_ntk.experiment.schema import Experiment
from rllib_ntk.learning.seeds import stream
from rllib_ntk.policy.policy import Policy
from rllib_ntk.policy.threads import threads_for
from rllib_ntk.runs.compliance import Compliance
from rllib_ntk.runs.folder import RunFolder
from rllib_ntk.runs.playing import LONGEST, Player
from rllib_ntk.runs.verdicts import budget_verdicts, constraint_verdicts, tolerance_of

EPISODES, MAX_EPISODES = 100, 1_000_000


def evaluate_run(
    folder: str | PathLike[str], episodes: int | None = None, guard: bool | None = None, seed: int = 0
) -> dict[str, Any]:
    """`evaluate` a run's saved policy. This imports the code that the run's experiment names.

    By default it plays 100 episodes, or as many as the run judged its budgets on if that is more.
    """
    run = RunFolder(folder)
    experiment, summary = run.experiment(), run.summary()
    if episodes is None:
        episodes = max(EPISODES, (summary.get("judged") or {}).get("episodes", 0))
    return evaluate(experiment, run.policy(), episodes, guard, seed, summary)


def evaluate(
    experiment: Experiment,
    policy: Policy,
    episodes: int = EPISODES,
    guard: bool | None = None,
    seed: int = 0,
    summary: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Figures of the episodes, `verdicts` in file order, and `met` if they are all ok.

    `guard=None` means as trained. The run's `summary` tells what training saw: the keys of info, how large a
    rare cost can be, and how long an episode.
    """
    if not 1 <= episodes <= MAX_EPISODES:
        raise InputError(f"episodes: {episodes} is out of range. Give 1 to {MAX_EPISODES:,}.")
    if seed < 0:
        raise InputError(f"seed: {seed} is negative. Give 0 or more.")
    problem, summary = experiment.problem(), summary or {}
    _refuse_other_spaces(problem, policy)
    guard = policy.guarded if guard is None else guard
    compliance = Compliance(policy, tolerance_of(experiment.algorithm))
    longest = max(LONGEST, 4 * summary["env_steps"] // summary["episodes"] if summary.get("episodes") else 0)
    with threads_for(policy), closing(Player(experiment, problem, episodes)) as player:
        played = player.play(
            policy, episodes, stream(seed, "evaluating"), guard, longest=longest, watch=compliance.watch
        )
    sizes = {entry["name"]: entry.get("cost_size") for entry in summary.get("verdicts", ())}
    verdicts = [
        *constraint_verdicts(compliance, guard, np.random.default_rng(stream(seed, "evaluating", 1))),
        *budget_verdicts(
            problem, played, [sizes.get(limit.name) for limit in problem.limits], summary.get("info_keys", ())
        ),
    ]
    met = all(entry["ok"] for entry in verdicts)
    return {**played.figures(), "guard": guard, "seed": seed, "met": met, "verdicts": verdicts}


def _refuse_other_spaces(problem: Problem, policy: Policy) -> None:
    now, then = ((p.observations.size, p.actions.size) for p in (problem, policy.problem))
    if now != then:
        raise InputError(
            f"env: it has {now[0]} features and {now[1]} actions, but the policy was trained with {then[0]} "
            f"and {then[1]}. Put the environment back as it was."
        )
