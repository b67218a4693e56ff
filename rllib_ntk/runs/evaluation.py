"""Judge a policy on fresh episodes: its return, its constraints and its budgets."""

from contextlib import closing
from math import inf
from os import PathLike
from typing import Any

import numpy as np

from rllib_ntk.collect.seeds import stream
from rllib_ntk.constraints.problem import Problem
from rllib_ntk.enforce import ENFORCERS
from rllib_ntk.errors import InputError
from rllib_ntk.evaluate.compliance import Compliance
from rllib_ntk.evaluate.constraints import constraint_verdicts
from rllib_ntk.evaluate.history import History
from rllib_ntk.evaluate.judging import FIRST_LOOK, Allowance, judge
from rllib_ntk.evaluate.playing import LONGEST, Played, Player
from rllib_ntk.experiment.schema import Experiment
from rllib_ntk.policy.policy import Deterministic, Policy
from rllib_ntk.policy.threads import threads_for
from rllib_ntk.storage.evidence import evaluation_name, keep, subject
from rllib_ntk.storage.folder import RunFolder

MAX_EPISODES = 1_000_000


def evaluate_run(
    folder: str | PathLike[str],
    episodes: int | None = None,
    guard: bool | None = None,
    seed: int = 0,
    deterministic: bool = False,
    player: Any = None,
) -> dict[str, Any]:
    """`evaluate` a run's saved policy, and keep the result in its folder.

    This imports the code that the run's experiment names.
    By default it plays 100 episodes, and more while a budget is undecided, as the end of the run did.
    """
    run = RunFolder(folder)
    about, policy = subject(run), run.policy()
    result = evaluate(run.experiment(), policy, episodes, guard, seed, run.history(), deterministic, player)
    keep(run, evaluation_name(deterministic, result["guard"] == policy.guarded), about, result)
    return result


def evaluate(
    experiment: Experiment,
    policy: Policy,
    episodes: int | None = FIRST_LOOK,
    guard: bool | None = None,
    seed: int = 0,
    history: History | None = None,
    deterministic: bool = False,
    player: Any = None,
    steps: float = inf,
    problem: Problem | None = None,
) -> dict[str, Any]:
    """Figures of the episodes, `verdicts` in file order, and `met` if they are all ok.

    `guard=None` means as trained. The run's `history` tells what training saw: the keys of info, how large a
    cost can be, and how long an episode. `player` may play them elsewhere. No episode is started after `steps` steps.
    """
    if episodes is not None and not 1 <= episodes <= MAX_EPISODES:
        raise InputError(f"episodes: {episodes} is out of range. Give 1 to {MAX_EPISODES:,}.")
    if seed < 0:
        raise InputError(f"seed: {seed} is negative. Give 0 or more.")
    problem, history = problem or experiment.problem(), history or History()
    _refuse_other_spaces(problem, policy)
    guard, allowance = policy.guarded if guard is None else guard, Allowance.after(history)
    compliance = Compliance(policy, ENFORCERS[experiment.algorithm.enforce].tolerance, deterministic)
    actor = Deterministic(policy) if deterministic else policy
    if episodes is None and problem.limits and experiment.algorithm.judge_episodes:
        episodes = max(FIRST_LOOK, experiment.algorithm.judge_episodes)
    looks = [episodes] if episodes else allowance.looks(FIRST_LOOK)

    def play(count: int, look: int) -> Played:
        seeds, longest = stream(seed, "evaluating", *(2, look) * bool(look)), max(LONGEST, allowance.longest)
        return player.play(actor, count, seeds, guard, steps, longest, compliance.watch)

    with threads_for(policy), closing(player := player or Player(experiment, problem)):
        played, budgets = judge(problem, play, looks, history)
    verdicts = (
        constraint_verdicts(compliance, guard, np.random.default_rng(stream(seed, "evaluating", 1))) + budgets
    )
    met = all(verdict.ok for verdict in verdicts)
    return {
        **played.figures(),
        "guard": guard,
        "deterministic": deterministic,
        "seed": seed,
        "met": met,
        "verdicts": [each.to_json(problem) for each in verdicts],
    }


def _refuse_other_spaces(problem: Problem, policy: Policy) -> None:
    now, then = ((p.observations.size, p.actions.size) for p in (problem, policy.problem))
    if now != then:
        raise InputError(
            f"env: it has {now[0]} features and {now[1]} actions, but the policy was trained with {then[0]} "
            f"and {then[1]}. Put the environment back as it was."
        )
