"""Prove that the bare network obeys its regions and rules at every state, or find a state where it does not."""

import math
from collections.abc import Sequence
from os import PathLike
from time import monotonic
from typing import Any

import numpy as np

from rllib_ntk.errors import InputError
from rllib_ntk.learning.teacher import MASK_TAUGHT_TO
from rllib_ntk.policy.policy import Policy
from rllib_ntk.policy.threads import threads_for
from rllib_ntk.runs.claims import EQUAL_WITHIN, Claim
from rllib_ntk.runs.folder import RunFolder
from rllib_ntk.runs.prover import Prover

GUARD_ONLY = "held by the guard"
OUT_OF_TIME = "time ran out"

Result = dict[str, Any]


def verify_run(folder: str | PathLike[str], seconds: float = 60) -> list[Result]:
    """`verify` a run's saved policy. This imports the code that the run's experiment names."""
    return verify(RunFolder(folder).policy(), seconds)


def verify(policy: Policy, seconds: float = 60, rules: bool = True) -> list[Result]:
    """One result for each region, then for each rule. The rules get the time that the regions leave.

    A region is `ok` if it is proved, or is exact and so held by the guard. A rule that stays `unknown` is
    also `ok` if the policy has its guard: most rules have no box on which they could be proved.
    """
    if not 0 < seconds < math.inf:
        raise InputError(f"seconds is {seconds!r}. Give a number above 0.")
    deadline, conditions = monotonic() + seconds, policy.problem.conditions
    results = _examine(policy, [i for i, condition in enumerate(conditions) if condition.box], deadline)
    others = [i for i, condition in enumerate(conditions) if rules and not condition.box]
    layout = policy.problem.observations
    if unbounded := np.flatnonzero(np.isinf(layout.high - layout.low)).tolist():
        names = ", ".join(layout.names[i] for i in unbounded[:5])
        reason = f"the observation space is unbounded in {names}; a region with `within` can be proved"
        return results + [_unexamined(policy, index, reason) for index in others]
    return results + _examine(policy, others, deadline)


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
    earlier, note = ", ".join(map(repr, yields_to)), ""
    if yields_to and prover.verdict == "proved":
        prover = Prover(Claim(policy, claim.index, yielding=False), np.random.default_rng(0))
        work([prover], deadline)
        note = f"; it is proved except where it conflicts with {earlier}, which comes first"
    elif yields_to:
        note = f"; it conflicts with {earlier}, which comes first, and no network can switch at once at the border"
    result = _result(
        policy, claim.index, prover.verdict, _finding(prover), note * (prover.verdict != "proved")
    )
    result |= {"share_proved": prover.share_proved, "boxes": prover.boxes, "yields_to": yields_to}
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
        return "the network meets it at every state" if prover.boxes else "it applies at no state"
    share = math.floor(1000 * prover.share_proved) / 1000
    return f"no counterexample was found, and {share:.1%} of its volume is proved: {prover.obstacle or OUT_OF_TIME}"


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
    elif policy.guarded and network != "proved":
        note += "; the guard still enforces it" + " outside the conflict" * bool(note)
    return {
        "name": condition.name,
        "kind": "region" if condition.box else "rule",
        "verdict": verdict,
        "ok": verdict in ("proved", GUARD_ONLY)
        or (verdict == "unknown" and policy.guarded and not condition.box),
        "detail": f"{finding[0].upper()}{finding[1:]}{note}.",
        "network": network,
        "counterexample": None,
        "probability": None,
        "share_proved": 0.0,
        "boxes": 0,
        "yields_to": [],
    }
