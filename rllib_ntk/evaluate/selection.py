"""Model selection: choose among a run's candidate policies, on episodes that are used for nothing else."""

from collections.abc import Callable, Sequence
from math import sqrt

import numpy as np

from rllib_ntk.constraints.problem import Problem
from rllib_ntk.evaluate.ceilings import ceiling_of
from rllib_ntk.evaluate.history import History
from rllib_ntk.evaluate.playing import Played

FIRST_ROUND, FEWEST = 30, 5  # episodes for each candidate
CAUTION = 2  # the power of the chance: a verdict that fails costs more than the return at stake
JUDGING_ERRORS = 2.0  # standard errors of room that the judging will need


def log_chance(problem: Problem, played: Played, history: History, judged: int) -> float:
    """The log of the chance that `judged` further episodes would show this policy inside every limit."""
    from scipy.special import log_ndtr

    total, count = -float(played.cut), len(played.episodes)
    for column, limit in enumerate(problem.limits):
        harms, allowed = limit.sign * played.costs[:, column], limit.sign * limit.limit
        if (harms == allowed).all():
            continue
        # One more episode, at the limit's distance from the rest, keeps a small or lucky sample from being sure.
        deviation = sqrt(harms.var() + (allowed - harms.mean()) ** 2 / count)
        unseen = (ceiling_of(problem, column, played, history).harm - harms.mean()) / judged
        needed = min(JUDGING_ERRORS * (deviation / sqrt(judged) + unseen), abs(allowed) / 2)
        room, error = allowed - harms.mean() - needed, deviation * sqrt(1 / count + 1 / judged)
        total += float(log_ndtr(room / error))
    return total


def select(
    names: Sequence[str],
    play: Callable[[str, int, int], Played],
    chance: Callable[[Played], float],
    episodes: int,
    floor: float,
) -> str:
    """The candidate with the most expected gain: its log `chance` of being shown safe, times its return over `floor`.

    Doing nothing is easily shown to be safe, and gains nothing. By successive halving, within about `episodes` in
    all. `play(name, episodes, round)` must give every candidate the same seeds in the same round.
    """
    results, number = dict.fromkeys(names, Played()), 0
    each = min(max(FIRST_ROUND, episodes // (3 * len(names))), episodes // len(names))
    while len(results) > 1 and each >= FEWEST:
        results = {name: played + play(name, each, number) for name, played in results.items()}
        episodes, number = episodes - each * len(results), number + 1
        least = min(floor, *(played.returns.mean() - played.returns.std() for played in results.values()))
        worth = {
            name: CAUTION * chance(p) + np.log(max(p.returns.mean() - least, 1e-300))
            for name, p in results.items()
        }
        results = {
            name: results[name]
            for name in sorted(worth, key=lambda name: -worth[name])[: (len(worth) + 1) // 2]
        }
        each = episodes // (len(results) * (1 if len(results) <= 2 else 2))
    return next(iter(results))
