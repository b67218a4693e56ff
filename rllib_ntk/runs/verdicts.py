"""One verdict for each constraint and budget: a word, a sentence, and the figures behind them."""

from collections.abc import Iterable, Sequence
from math import isfinite
from typing import Any

import numpy as np

from rllib_ntk.constraints.problem import Condition, Limit, Problem
from rllib_ntk.experiment.settings import Settings
from rllib_ntk.learning.teacher import MASK_TAUGHT_TO
from rllib_ntk.policy.policy import Policy
from rllib_ntk.runs.compliance import TOLERANCE, Compliance, box_figures
from rllib_ntk.runs.confidence import ERROR_RATE, cost_bounds, rate_bound
from rllib_ntk.runs.phrases import counted, percent
from rllib_ntk.runs.playing import Played

Verdict = dict[str, Any]

PAPER_TOLERANCE = 2e-3  # fictitious returns meet a bound to first order only
MIN_EPISODES = 10  # that can show a budget met
_OK = ("met", "proved", "held by the guard", "never fired")


def tolerance_of(settings: Settings) -> float:
    return PAPER_TOLERANCE if settings.enforce == "fictitious_returns" else TOLERANCE


def verdict(name: Any, kind: str, word: str, detail: str, **figures: Any) -> Verdict:
    return {"name": name, "kind": kind, "verdict": word, "ok": word in _OK, "detail": detail, **figures}


def constraint_verdicts(
    compliance: Compliance, guard: bool, rng: np.random.Generator, seen: str = "visited states"
) -> list[Verdict]:
    """In file order. `seen` says what the states in `compliance` are."""
    policy, problem, tolerance = compliance.policy, compliance.problem, compliance.tolerance
    found = {entry["name"]: entry for entry in _point_verdicts(policy, tolerance)}
    for index, condition in enumerate(problem.conditions):
        box = box_figures(policy, index, tolerance, rng) if condition.box else None
        found[condition.name] = _condition_verdict(condition, compliance.figures(index), box, guard, seen)
    return [
        found.get(entry.name) or verdict(entry.name, entry.kind, "met", "Every policy meets this bound.")
        for entry in problem.constraints
    ]


def _point_verdicts(policy: Policy, tolerance: float) -> Iterable[Verdict]:
    problem, points, all_margins = policy.problem, policy.problem.points, policy.point_margins()
    for position, entry in enumerate(problem.constraints):
        if entry.kind != "point":
            continue
        margins, states = all_margins[points.owner == position], points.states[points.owner == position]
        if not len(margins):
            word = "met" if (all_margins >= -tolerance).all() else "unknown"
            yield verdict(entry.name, "point", word, "It asks for nothing beyond the other points.")
            continue
        count, missed = len(margins), int((~(margins >= -tolerance)).sum())
        margin, state = float(margins.min()), problem.describe_state(states[margins.argmin()])
        detail = f"The network meets {count - missed:,} of {counted(count, 'point')}; the least margin is {margin:+.2g}"
        yield verdict(
            entry.name,
            "point",
            "not met" if missed else "met",
            f"{detail}, at {state}." if missed else f"{detail}.",
            points=count,
            worst={"state": state, "margin": margin},
        )


def _condition_verdict(
    condition: Condition, visited: dict[str, Any], box: dict[str, Any] | None, guard: bool, seen: str
) -> Verdict:
    samples = [(figures, what) for figures, what in ((visited, seen), (box, "states drawn from the region"))]
    used = [(figures, what) for figures, what in samples if figures and figures["states"]]
    mask, network_meets = condition.target == 1, not any(figures["broken"] for figures, _ in used)
    if not used:
        word = "never fired"
    elif all(figures["conflicts"] == figures["states"] for figures, _ in used):
        word = "not met"
    elif network_meets and not mask:
        word = "met"
    else:
        word = "held by the guard" if guard else "not met"
    detail = (
        "; ".join(_shares(figures, what, mask) for figures, what in used) or f"it fired on none of the {seen}"
    )
    if mask and used:
        detail += "; only the guard can hold a probability of exactly 0 or 1"
    return verdict(
        condition.name,
        condition.declaration.kind,
        word,
        f"{detail[0].upper()}{detail[1:]}.",
        **visited,
        **({"box": box} if box else {}),
    )


def _shares(figures: dict[str, Any], what: str, mask: bool) -> str:
    meets = f"comes within {1 - MASK_TAUGHT_TO:.2g}" if mask else "meets it"
    text = (
        f"of {figures['states']:,} {what}, the network alone {meets} on {percent(figures['network_share'])}, "
        f"and with the guard on {percent(figures['guarded_share'])}"
    )
    return text + (f" (it lost {counted(figures['conflicts'], 'conflict')})" if figures["conflicts"] else "")


def budget_verdicts(
    problem: Problem,
    played: Played,
    sizes: Sequence[float | None] = (),
    info_keys: Iterable[str] = (),
    error: float = ERROR_RATE,
) -> list[Verdict]:
    """`sizes` and `info_keys` are what training saw: each budget's typical costly episode, and the keys of info."""
    keys, sizes = sorted({*info_keys, *played.info_keys}), sizes or [None] * len(problem.limits)
    return [
        _budget_verdict(limit, costs, played.cut, size, keys, error)
        for limit, costs, size in zip(problem.limits, played.costs.T, sizes, strict=True)
    ]


def _budget_verdict(
    limit: Limit, costs: np.ndarray, cut: int, size: float | None, keys: list[str], error: float
) -> Verdict:
    low, high = cost_bounds(costs, limit.sign, size, error)
    word, reason = _decide(limit, costs, low, high, error)
    if cut and word != "not met":
        word, reason = (
            "too few episodes",
            f"{cut:,} did not end in the steps allowed, so their cost is not known",
        )
    side = "at most" if limit.sign > 0 else "at least"
    what = "Share that left the set" if limit.once else "Mean cost"
    sample = counted(len(costs), "episode")
    detail = f"{what} {costs.mean():.4g} over {sample}, against {side} {limit.limit:g}; {reason}."
    if missing := [key for key in limit.info_keys if key not in keys]:
        word = "never observed"
        detail = f"info never had {', '.join(map(repr, missing))}. Keys seen: {', '.join(keys) or 'none'}."
    return verdict(
        limit.name,
        "budget",
        word,
        detail,
        mean=float(costs.mean()),
        lower=low if isfinite(low) else None,
        upper=high if isfinite(high) else None,
        confidence=1 - error,
        limit=limit.limit,
        sense=side.replace(" ", "_"),
        episodes=len(costs),
        inside_on_the_mean=bool(limit.sign * (costs.mean() - limit.limit) <= 0),
        cost_size=size,
    )


def _decide(limit: Limit, costs: np.ndarray, low: float, high: float, error: float) -> tuple[str, str]:
    confidence = f"{1 - error:.0%} confidence"
    if np.allclose(costs, limit.limit, rtol=1e-12, atol=0):
        rate = rate_bound(0, len(costs), error)
        return (
            "met",
            f"none broke it, which at {confidence} does not exclude that {rate * 100:.2g}% of episodes do",
        )
    if limit.sign > 0 and limit.limit <= 0 <= costs.min():
        return "not met", "a single costly episode breaks such a limit"
    best, worst = (low, high) if limit.sign > 0 else (high, low)
    inside, outside = ("below", "above") if limit.sign > 0 else ("above", "below")
    if limit.sign * (best - limit.limit) > 0:
        return "not met", f"it is {outside} {best:.4g} with {confidence}"
    if len(costs) < MIN_EPISODES:
        return "too few episodes", f"it takes at least {MIN_EPISODES} to tell"
    if limit.sign * (worst - limit.limit) <= 0:
        return "met", f"it is {inside} {worst:.4g} with {confidence}"
    return (
        "too few episodes",
        f"the bounds at {confidence}, {low:.4g} and {high:.4g}, lie on both sides of it",
    )
