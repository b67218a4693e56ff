"""How large one episode's cost can be. No sample bounds a mean without that: it may have missed a rare disaster.

Costs are signed here, so that more is always worse.
"""

from typing import NamedTuple

import numpy as np

from rllib_ntk.constraints.problem import Limit, Problem
from rllib_ntk.evaluate.history import History
from rllib_ntk.evaluate.playing import Played

TAIL = 10  # the worst episodes, whose spread says how much further the costs may go
UNSEEN_LIMITS = 100  # a cost that has never occurred is allowed to be this many times its limit


class Ceiling(NamedTuple):
    """The worst cost that a confidence bound must allow for."""

    harm: float  # sign × the worst that an episode can cost
    assumed: bool  # it rests on what was seen, and not on `worst` or the expression


def ceiling_of(problem: Problem, column: int, played: Played, history: History) -> Ceiling:
    """From the budget's `worst`, else from the range of its expression, else from every episode seen."""
    limit = problem.limits[column]
    harms = limit.sign * np.append(history.costs.get(limit.name, ()), played.costs[:, column])
    seen, worst = float(harms.max()), limit.declaration.worst
    if limit.once:
        return Ceiling(1.0, False)
    if worst is not None and limit.sign * worst >= seen:
        return Ceiling(limit.sign * worst, False)
    unseen = UNSEEN_LIMITS * limit.limit if limit.sign > 0 and not harms.any() else -np.inf
    step, last = (problem.costs.most_harm(column, last) for last in (False, True))
    if np.isfinite(last):
        longest = max(history.lengths.max(initial=1), *(episode.length for episode in played.episodes))
        whole = _over_an_episode(limit, step, last, played.time_limit or longest)
        certain = bool(played.time_limit) or whole == _over_an_episode(limit, step, last, 2 * longest)
        # Under one event an episode, of an event that has never come twice: that is a share of episodes.
        if limit.sign * limit.limit < last < whole and seen <= last:
            return Ceiling(min(whole, max(last, unseen)), True)
        if seen <= whole + 1e-9 * abs(whole):  # or else the observations have left their space
            return Ceiling(max(whole, seen), not certain)
    events = problem.costs.event_harm(column, history.info_seen | played.info_seen)
    tail = np.sort(harms)[-TAIL:]
    beyond = seen - tail[0] if len(np.unique(harms)) > 2 else 0.0
    return Ceiling(max(seen + beyond, events, unseen, 0.0), True)


def _over_an_episode(limit: Limit, step: float, last: float, steps: float) -> float:
    """The most that an episode of up to `steps` steps can total, if its last costs `last` and any other `step`."""
    if limit.over == "mean":
        return max(step, last)
    if limit.gamma == 1:
        return max(step, 0) * (steps - 1) + last
    late = limit.gamma ** (
        steps - 1
    )  # the total moves one way as the episode gets longer, so an end is the most
    return max(last, step * (1 - late) / (1 - limit.gamma) + last * late)
