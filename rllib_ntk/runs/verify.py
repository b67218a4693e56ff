"""Prove that a policy obeys its regions and rules at every state, or find a state where it does not."""

import math
from collections.abc import Sequence
from os import PathLike
from time import monotonic
from typing import Any

import numpy as np

from rllib_ntk.constraints.problem import Condition
from rllib_ntk.errors import InputError
from rllib_ntk.policy.guard import MASK_TAUGHT_TO
from rllib_ntk.policy.policy import Policy
from rllib_ntk.policy.threads import threads_for
from rllib_ntk.runs.claims import EQUAL_WITHIN, Claim, box_of
from rllib_ntk.runs.conflicts import Conflict, find_conflict
from rllib_ntk.runs.folder import RunFolder
from rllib_ntk.runs.prover import Prover

GUARD_ONLY = "held by the guard"
OUT_OF_TIME = "time ran out"

Result = dict[str, Any]


def verify_run(folder: str | PathLike[str], seconds: float = 60) -> list[Result]:
    """`verify` a run's saved policy. This imports the code that the run's experiment names."""
    return verify(RunFolder(folder).policy(), seconds)


def verify(policy: Policy, seconds: float = 60, rules: bool = True) -> list[Result]:
    """One result for each region, then for each rule, in the file's order. The rules get the time that is left.

    Each says what holds for the network alone, and for the policy with its guard.
    """
    if not 0 < seconds < math.inf:
        raise InputError(f"seconds is {seconds!r}. Give a number above 0.")
    deadline, conditions = monotonic() + seconds, policy.problem.conditions
    positions = {entry.name: position for position, entry in enumerate(policy.problem.constraints)}
    order = sorted(range(len(conditions)), key=lambda i: positions[conditions[i].name])
    regions, others = (
        [i for i in order if conditions[i].box],
        [i for i in order if rules and not conditions[i].box],
    )
    conflicts = {
        index: find_conflict(policy, index, monotonic() + seconds / 2 / len(order))
        for index in regions + others
    }
    results, layout = _examine(policy, regions, deadline), policy.problem.observations
    if unbounded := np.flatnonzero(np.isinf(layout.high - layout.low)).tolist():
        names = ", ".join(layout.names[i] for i in unbounded[:5])
        reason = f"the observation space is unbounded in {names}; a region with `within` can be proved"
        results += [_unexamined(policy, index, reason) for index in others]
    else:
        results += _examine(policy, others, deadline)
    return [
        _as_shipped(policy, i, result, conflicts[i]) for i, result in zip(conflicts, results, strict=True)
    ]


def _as_shipped(policy: Policy, index: int, result: Result, conflict: Conflict) -> Result:
    """Add what the guard makes of it. It holds the condition wherever that wins its conflicts."""
    problem, condition = policy.problem, policy.problem.conditions[index]
    if not policy.guarded:
        return result | {"guard": "off", "conflict": None}
    if conflict.state is not None:
        rivals = [problem.conditions[rival].name for rival in conflict.rivals]
        detail = f"It yields to {', '.join(map(repr, rivals))} at {problem.describe_state(conflict.state)}"
        detail += ", where the policy takes an action that it forbids" * condition.exact
        elsewhere = result["outside_conflicts"] == "proved" or (
            not condition.box and result["network"] != "violated"
        )
        result |= {"guard": "yields", "conflict": conflict.state.tolist()}
        result |= {"yields_to": sorted({*rivals, *result["yields_to"]})}
        if condition.exact or elsewhere or not condition.box:
            result |= {"verdict": "yields", "ok": elsewhere and not condition.exact}
        return result | {"detail": f"{detail}. {result['detail']}"}
    result |= {"guard": "holds" if conflict.excluded else "unknown", "conflict": None}
    if conflict.excluded:
        if result["verdict"] == "unknown" and not condition.box:
            result |= {"verdict": GUARD_ONLY, "ok": True}
        held = f"With the guard it holds by construction: it can lose no conflict{result['scope']}."
        return result | {"detail": f"{result['detail']} {held}"}
    detail = f"{result['detail']} No state was found where it loses a conflict, but none was ruled out."
    word = "violated" if result["verdict"] == "violated" else "unknown"
    return result | {"verdict": word, "ok": False, "detail": detail}


def work(provers: Sequence[Prover], deadline: float, boxes: float = math.inf) -> None:
    """Take turns until each has a verdict, can go no further, or has bounded that many boxes."""
    while busy := [p for p in provers if p.verdict == "unknown" and p.can_advance and p.boxes < boxes]:
        for prover in busy:
            if monotonic() >= deadline:
                return
            prover.advance()


def _examine(policy: Policy, indices: list[int], deadline: float) -> list[Result]:
    with threads_for(policy):
        provers = {
            i: Prover(Claim(policy, i), np.random.default_rng(i)) for i in indices if monotonic() < deadline
        }
        work(list(provers.values()), deadline)
        return [
            conclude(provers[i], deadline) if i in provers else _unexamined(policy, i, OUT_OF_TIME)
            for i in indices
        ]


def conclude(prover: Prover, deadline: float) -> Result:
    """The result in words and figures. `proved` means at every state, so lost conflicts are looked at too."""
    claim, policy = prover.claim, prover.claim.policy
    yields_to = [claim.problem.conditions[index].name for index in sorted(claim.yields_to)]
    earlier, note, outside = ", ".join(map(repr, yields_to)), "", prover.verdict
    if yields_to and prover.verdict == "proved":
        prover = Prover(Claim(policy, claim.index, yielding=False), np.random.default_rng(0))
        work([prover], deadline)
        note = f"; it is proved except where it conflicts with {earlier}, which comes first"
    elif yields_to:
        note = f"; it conflicts with {earlier}, which comes first, and no network can switch at once at the border"
    result = _result(
        policy, claim.index, prover.verdict, _finding(prover), note * (prover.verdict != "proved")
    )
    result |= {
        "share_proved": prover.share_proved,
        "boxes": prover.boxes,
        "yields_to": yields_to,
        "outside_conflicts": outside,
    }
    state = prover.counterexample
    if state is None and claim.exact and not policy.guarded and len(prover.weak):
        p = policy.cell_probabilities(prover.weak[:1], guard=False)[0, claim.condition.cells].sum()
        if p != claim.condition.target:
            state, result["verdict"] = prover.weak[0], "violated"
    if state is not None:
        result |= {"counterexample": state.tolist(), "probability": _declared_probability(claim, state)}
    return result


def _finding(prover: Prover) -> str:
    if (state := prover.counterexample) is not None:
        where = prover.claim.problem.describe_state(state)
        return f"the network gives {_declared_probability(prover.claim, state):.6g} at {where}"
    if prover.verdict == "proved":
        scope = _scope(prover.claim.policy, prover.claim.condition)
        return (
            f"the network meets it at every state{scope}"
            if prover.boxes
            else f"it applies at no state{scope}"
        )
    share = math.floor(1000 * prover.share_proved) / 1000
    return f"no counterexample was found, and {share:.1%} of its volume is proved: {prover.obstacle or OUT_OF_TIME}"


def _scope(policy: Policy, condition: Condition) -> str:
    """What a proof covers, as the end of a sentence. A space that training has left says nothing of where it ends."""
    (low, high), layout = box_of(policy, condition), policy.problem.observations
    open_ended = [i for i in policy.beyond if not (condition.box and condition.written[:, i].all())]
    if not open_ended:
        return "" if condition.box and condition.written.all() else " within the observation space"
    spans = ", ".join(f"{layout.names[i]} from {low[i]:g} to {high[i]:g}" for i in open_ended[:5])
    return f" with {spans}, which is as far as training went outside the observation space"


def _declared_probability(claim: Claim, state: np.ndarray) -> float:
    """Of the action as the user wrote it, also where that was an upper bound."""
    cells = claim.problem.cells.select(claim.condition.declaration.action)
    return float(claim.policy.cell_probabilities(state[None], guard=False)[0, cells].sum())


def _unexamined(policy: Policy, index: int, reason: str) -> Result:
    return _result(policy, index, "unknown", f"not examined: {reason}")


def _result(policy: Policy, index: int, network: str, finding: str, note: str = "") -> Result:
    condition, verdict = policy.problem.conditions[index], network
    if condition.equal or condition.target == 1:
        near = EQUAL_WITHIN if condition.equal else 1 - MASK_TAUGHT_TO
        finding = f"only the guard can hold it exactly; to within {near:.2g}, {finding}"
        verdict = GUARD_ONLY if policy.guarded else "violated" if network == "violated" else "unknown"
    return {
        "name": condition.name,
        "kind": "region" if condition.box else "rule",
        "verdict": verdict,
        "ok": verdict in ("proved", GUARD_ONLY),
        "detail": f"{finding[0].upper()}{finding[1:]}{note}.",
        "network": network,
        "counterexample": None,
        "probability": None,
        "share_proved": 0.0,
        "boxes": 0,
        "yields_to": [],
        "outside_conflicts": network,
        "scope": _scope(policy, condition),
    }
