"""Which constraints cost the most to keep. The three measures have different units, so each has its own list."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rllib_ntk.policy.policy import Policy
from rllib_ntk.runs.report.records import Record

MAX_STATES = 4000
MAX_ENTRIES = 12


@dataclass
class Ranking:
    """Constraints in order of one measure of what they cost."""

    title: str
    method: str
    entries: list[tuple[str, float, str]]  # a name, its share of the largest, and the figure in words


def rankings(record: Record, policy: Policy | None, enforcer: dict[str, Any]) -> list[Ranking]:
    """`enforcer` is the enforcer's part of the last checkpoint, or empty."""
    found = [_budgets(record)]
    if policy:
        found = [_corrections(policy, enforcer), _guard(policy, enforcer), *found]
    return [ranking for ranking in found if ranking.entries]


def _ranking(title: str, method: str, entries: list[tuple[str, float, str]]) -> Ranking:
    entries = sorted(entries, key=lambda entry: -entry[1])[:MAX_ENTRIES]
    largest = max((size for _, size, _ in entries), default=0) or 1
    return Ranking(title, method, [(name, size / largest, words) for name, size, words in entries])


def _corrections(policy: Policy, enforcer: dict[str, Any]) -> Ranking:
    duals = enforcer.get("duals", np.zeros(0))
    shares = duals / duals.sum() if duals.any() else ()
    return _ranking(
        "Corrections to the weights",
        "Each point's share of the projection's multipliers, summed over training: how hard it had to "
        "push back after the updates. That is effort, not lost return.",
        [
            (str(constraint.name), share, f"{share:.1%}")
            for constraint, share in zip(policy.problem.constraints, shares, strict=False)
            if constraint.kind == "point"
        ],
    )


def _guard(policy: Policy, enforcer: dict[str, Any]) -> Ranking:
    states, entries = enforcer.get("memory", {}).get("states", ())[-MAX_STATES:], []
    if len(states) and policy.guarded:
        bare, guarded = (policy.cell_probabilities(states, guard) for guard in (False, True))
        logs = np.log(np.maximum([guarded, bare], 1e-300))
        divergence = np.maximum((guarded * (logs[0] - logs[1])).sum(1), 0)
        kept = policy.guard.kept(policy.problem.fired(states))
        for condition, rows in zip(policy.problem.conditions, kept.T, strict=True):
            if rows.any():
                mean = divergence[rows].mean()
                entries.append((condition.name, mean, f"{mean:.4f} nats"))
    return _ranking(
        "Work left to the guard",
        "The mean KL divergence of the guarded policy from the network alone, on the latest remembered states "
        "where each applies. Rules that fire together are each charged the whole.",
        entries,
    )


def _budgets(record: Record) -> Ranking:
    entries = []
    for name, limit in record.limits().items():
        multipliers = record.updates[f"multiplier/{name}"]
        price = multipliers[3 * len(multipliers) // 4 :].mean()
        entries.append((name, price * abs(limit), f"{price:.3g} × {abs(limit):g} = {price * abs(limit):.3g}"))
    return _ranking(
        "Return given up for budgets",
        "Multiplier × limit, over the last quarter of the updates: to first order, the return that loosening "
        "the limit by its own size would buy. It means that only once the multipliers have settled.",
        entries,
    )
