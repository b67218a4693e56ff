"""The verdicts of budgets, from confidence bounds on fresh episodes."""

from typing import Any

import numpy as np

from rllib_ntk.constraints.info import keys_in, unobserved
from rllib_ntk.constraints.problem import Limit, Problem
from rllib_ntk.errors import MAX_LISTED
from rllib_ntk.evaluate.ceilings import Ceiling, ceiling_of
from rllib_ntk.evaluate.confidence import ERROR_RATE, rate_bound, upper_bound
from rllib_ntk.evaluate.history import History
from rllib_ntk.evaluate.phrases import counted
from rllib_ntk.evaluate.playing import Played
from rllib_ntk.evaluate.verdicts import Verdict, Word

MIN_EPISODES = 10  # that can decide a budget
MIN_EPISODES_TO_ASSUME = 59  # fewer could well miss what happens in one episode of twenty
ROUNDING, BINS = 1e-12, 24


def budget_verdicts(
    problem: Problem, played: Played, history: History, error: float = ERROR_RATE
) -> list[Verdict]:
    """Each budget's verdict on the episodes `played`. A "met" is wrong with probability at most `error`."""
    return [_budget_verdict(problem, column, played, history, error) for column in range(len(problem.limits))]


def _budget_verdict(problem: Problem, column: int, played: Played, history: History, error: float) -> Verdict:
    limit, costs = problem.limits[column], played.costs[:, column]
    harms, ceiling = limit.sign * costs, ceiling_of(problem, column, played, history)
    # Only a wrong "met" must be rare whatever the costs. For the other side, the sample's own spread will do.
    floor = max(2 * harms.min() - harms.max(), 0 if harms.min() >= 0 else -np.inf)
    floor = 0.0 if np.isin(harms, (0, ceiling.harm)).all() and ceiling.harm > 0 else floor
    best, worst = -upper_bound(-harms, -floor, error), upper_bound(harms, ceiling.harm, error)
    word, reason = _decide(limit, harms, best, worst, ceiling, error)
    if word == Word.MET and ceiling.assumed and len(costs) + len(history.lengths) < MIN_EPISODES_TO_ASSUME:
        word, reason = (
            Word.TOO_FEW,
            f"it takes {MIN_EPISODES_TO_ASSUME} to see how large a cost can be, or a `worst`",
        )
    if played.cut and word != Word.NOT_MET:
        word, reason = (
            Word.TOO_FEW,
            f"{played.cut:,} did not end in the steps allowed, so their cost is not known",
        )
    side = "at most" if limit.sign > 0 else "at least"
    what = "Share that left the set" if limit.once else "Mean cost"
    sample = counted(len(costs), "episode")
    detail = f"{what} {costs.mean():.4g} over {sample}, against {side} {limit.limit:g}; {reason}."
    if missing := unobserved(limit.reads, played.info_seen, history.info_seen):
        word, keys = Word.NEVER_OBSERVED, ", ".join(keys_in(played.info_seen)[:MAX_LISTED]) or "none"
        detail = f"In {sample}, info never had {' or '.join(missing)}. Keys seen: {keys}."
    low, high = sorted((limit.sign * best + 0.0, limit.sign * worst + 0.0))
    figures = {
        "mean": float(costs.mean()),
        "lower": low,
        "upper": high,
        "confidence": 1 - error,
        "limit": limit.limit,
        "sense": side.replace(" ", "_"),
        "episodes": len(costs),
        "inside_on_the_mean": bool(harms.mean() <= limit.sign * limit.limit + ROUNDING * abs(limit.limit)),
        "cost_size": limit.sign * ceiling.harm + 0.0,
        "cost_size_assumed": ceiling.assumed,
    }
    return Verdict(limit.name, "budget", word, detail, figures | _distribution(limit, costs, played))


def _distribution(limit: Limit, costs: np.ndarray, played: Played) -> dict[str, Any]:
    """What the mean hides."""
    worst, whole = int(np.argmax(limit.sign * costs)), bool((costs % 1 == 0).all() and np.ptp(costs) < BINS)
    span = (costs.min() - 0.5, costs.max() + 0.5) if whole else (costs.min(), costs.max())
    edges = np.linspace(*span, (int(np.ptp(costs)) + 1 if whole else BINS if np.ptp(costs) else 1) + 1)
    return {
        "share_over": float(np.mean(limit.sign * costs > limit.sign * limit.limit)),
        "worst_episode": {"cost": float(costs[worst]), "seed": played.episodes[worst].seed},
        "histogram": {"edges": edges.tolist(), "counts": np.histogram(costs, edges)[0].tolist()},
    }


def _decide(
    limit: Limit, harms: np.ndarray, best: float, worst: float, ceiling: Ceiling, error: float
) -> tuple[Word, str]:
    """`best` and `worst` are the bounds on the mean of `harms`, which are sign × cost."""
    allowed = limit.sign * limit.limit + ROUNDING * abs(limit.limit)
    confidence = f"{100 * (1 - error):.4g}% confidence"
    inside, outside = ("below", "above") if limit.sign > 0 else ("above", "below")
    forbidden = limit.sign > 0 and limit.limit <= 0 <= harms.min()
    if forbidden and harms.max() > limit.limit:
        return Word.NOT_MET, "a single costly episode breaks such a limit"
    if best > allowed and len(harms) >= MIN_EPISODES:
        return Word.NOT_MET, f"it is {outside} {limit.sign * best + 0:.4g} with {confidence}"
    if len(harms) < (needed := MIN_EPISODES_TO_ASSUME if forbidden else MIN_EPISODES):
        return Word.TOO_FEW, f"it takes at least {needed} to tell"
    if forbidden:
        rate = rate_bound(0, len(harms), error)
        return (
            Word.MET,
            f"none broke it, which at {confidence} does not exclude that {rate * 100:.2g}% of episodes do",
        )
    size, stated = f"{limit.sign * ceiling.harm + 0:.4g}", limit.declaration.worst
    wrong = (
        f" (one has already passed its `worst` of {stated:g})"
        if ceiling.assumed and stated is not None
        else ""
    )
    if worst <= allowed:
        premise = f", assuming that no episode's cost is {outside} {size}{wrong}" if ceiling.assumed else ""
        return Word.MET, f"it is {inside} {limit.sign * worst + 0:.4g} with {confidence}{premise}"
    low, high = sorted((limit.sign * best + 0, limit.sign * worst + 0))
    reason = f"the bounds at {confidence}, {low:.4g} and {high:.4g}, lie on both sides of it"
    if stated is None and not limit.once and ceiling.harm > harms.max():
        reason += f". They allow for a rare episode that costs {size}; if none can, give the budget a `worst`"
    return Word.TOO_FEW, reason
