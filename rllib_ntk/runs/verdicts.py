"""One verdict for each constraint and budget: a word, a sentence, and the figures behind them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from rllib_ntk.constraints.info import keys_in, unobserved
from rllib_ntk.constraints.names import MAX_LISTED
from rllib_ntk.constraints.problem import Condition, Limit, Problem
from rllib_ntk.experiment.settings import Settings
from rllib_ntk.policy.guard import MASK_TAUGHT_TO
from rllib_ntk.policy.policy import Policy
from rllib_ntk.runs.ceilings import Ceiling, ceiling_of
from rllib_ntk.runs.compliance import TOLERANCE, Compliance, box_figures
from rllib_ntk.runs.confidence import ERROR_RATE, rate_bound, upper_bound
from rllib_ntk.runs.history import History
from rllib_ntk.runs.phrases import counted, percent
from rllib_ntk.runs.playing import Played

Verdict = dict[str, Any]

PAPER_TOLERANCE = 2e-3  # fictitious returns meet a bound to first order only
MIN_EPISODES = 10  # that can decide a budget
MIN_EPISODES_TO_ASSUME = 59  # fewer could well miss what happens in one episode of twenty
ROUNDING = 1e-12
UNDECIDED = "too few episodes"
NO_ACTION_LEFT = "there, the exact constraints leave no action, so one that it forbids had to be taken"
_OK = ("met", "proved", "held by the guard", "never fired")


def tolerance_of(settings: Settings) -> float:
    return PAPER_TOLERANCE if settings.enforce == "fictitious_returns" else TOLERANCE


def verdict(name: Any, kind: str, word: str, detail: str, exact: bool = False, **figures: Any) -> Verdict:
    ok = word in _OK or (word == "yields" and not exact)
    return {"name": name, "kind": kind, "verdict": word, "ok": ok, "detail": detail, **figures}


def constraint_verdicts(compliance: Compliance, guard: bool, rng: np.random.Generator) -> list[Verdict]:
    """In file order."""
    policy, problem, tolerance = compliance.policy, compliance.problem, compliance.tolerance
    found = {entry["name"]: entry for entry in _point_verdicts(policy, tolerance)}
    for index, condition in enumerate(problem.conditions):
        box = box_figures(policy, index, tolerance, rng) if condition.box else None
        found[condition.name] = _condition_verdict(condition, compliance.figures(index), box, guard)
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
    condition: Condition, visited: dict[str, Any], box: dict[str, Any] | None, guard: bool
) -> Verdict:
    samples = (visited, "visited states"), (box, "states drawn from the region")
    used = [(figures, what) for figures, what in samples if figures and figures["states"]]
    mask, network_meets = condition.exact, not any(figures["broken"] for figures, _ in used)
    lost = sum(figures["conflicts"] for figures, _ in used)
    always_lost = lost == sum(figures["states"] for figures, _ in used)
    if not used:
        word = "never fired"
    elif (not guard and (mask or not network_meets)) or (always_lost and not mask):
        word = "not met"
    elif lost:
        word = "yields"
    else:
        word = "met" if network_meets and not mask else "held by the guard"
    detail = (
        "; ".join(_shares(figures, what, mask) for figures, what in used)
        or "it fired on none of the visited states"
    )
    if mask and used:
        detail += f"; {NO_ACTION_LEFT if lost else 'only the guard can hold a probability of exactly 0 or 1'}"
    return verdict(
        condition.name,
        condition.declaration.kind,
        word,
        f"{detail[0].upper()}{detail[1:]}.",
        mask,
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
    if word == "met" and ceiling.assumed and len(costs) + len(history.lengths) < MIN_EPISODES_TO_ASSUME:
        word, reason = (
            UNDECIDED,
            f"it takes {MIN_EPISODES_TO_ASSUME} to see how large a cost can be, or a `worst`",
        )
    if played.cut and word != "not met":
        word, reason = (
            UNDECIDED,
            f"{played.cut:,} did not end in the steps allowed, so their cost is not known",
        )
    side = "at most" if limit.sign > 0 else "at least"
    what = "Share that left the set" if limit.once else "Mean cost"
    sample = counted(len(costs), "episode")
    detail = f"{what} {costs.mean():.4g} over {sample}, against {side} {limit.limit:g}; {reason}."
    if missing := unobserved(limit.reads, played.info_seen, history.info_seen):
        word, keys = "never observed", ", ".join(keys_in(played.info_seen)[:MAX_LISTED]) or "none"
        detail = f"In {sample}, info never had {' or '.join(missing)}. Keys seen: {keys}."
    low, high = sorted((limit.sign * best + 0.0, limit.sign * worst + 0.0))
    return verdict(
        limit.name,
        "budget",
        word,
        detail,
        mean=float(costs.mean()),
        lower=low,
        upper=high,
        confidence=1 - error,
        limit=limit.limit,
        sense=side.replace(" ", "_"),
        episodes=len(costs),
        inside_on_the_mean=bool(harms.mean() <= limit.sign * limit.limit + ROUNDING * abs(limit.limit)),
        cost_size=limit.sign * ceiling.harm + 0.0,
        cost_size_assumed=ceiling.assumed,
    )


def _decide(
    limit: Limit, harms: np.ndarray, best: float, worst: float, ceiling: Ceiling, error: float
) -> tuple[str, str]:
    """`best` and `worst` are the bounds on the mean of `harms`, which are sign × cost."""
    allowed = limit.sign * limit.limit + ROUNDING * abs(limit.limit)
    confidence = f"{100 * (1 - error):.4g}% confidence"
    inside, outside = ("below", "above") if limit.sign > 0 else ("above", "below")
    forbidden = limit.sign > 0 and limit.limit <= 0 <= harms.min()
    if forbidden and harms.max() > limit.limit:
        return "not met", "a single costly episode breaks such a limit"
    if best > allowed and len(harms) >= MIN_EPISODES:
        return "not met", f"it is {outside} {limit.sign * best + 0:.4g} with {confidence}"
    if len(harms) < (needed := MIN_EPISODES_TO_ASSUME if forbidden else MIN_EPISODES):
        return UNDECIDED, f"it takes at least {needed} to tell"
    if forbidden:
        rate = rate_bound(0, len(harms), error)
        return (
            "met",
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
        return "met", f"it is {inside} {limit.sign * worst + 0:.4g} with {confidence}{premise}"
    low, high = sorted((limit.sign * best + 0, limit.sign * worst + 0))
    reason = f"the bounds at {confidence}, {low:.4g} and {high:.4g}, lie on both sides of it"
    if stated is None and not limit.once and ceiling.harm > harms.max():
        reason += f". They allow for a rare episode that costs {size}; if none can, give the budget a `worst`"
    return UNDECIDED, reason
