"""What became of the attempt to prove a region or rule for the network alone."""

import math
from collections.abc import Sequence
from time import monotonic
from typing import NamedTuple

import numpy as np

from rllib_ntk.constraints.problem import Condition
from rllib_ntk.policy.policy import Policy
from rllib_ntk.verify.properties import Property, box_of
from rllib_ntk.verify.prover import Prover

OUT_OF_TIME = "time ran out"


class Proof(NamedTuple):
    """An outcome is `proved`, `violated` or `unknown`."""

    outcome: str  # wherever the condition wins its conflicts
    everywhere: str
    finding: str  # in words
    scope: str  # what it covers, as the end of a sentence
    counterexample: np.ndarray | None = None
    weakest: np.ndarray | None = None  # of the states seen
    share_proved: float = 0.0
    boxes: int = 0
    yields_to: tuple[str, ...] = ()


def work(provers: Sequence[Prover], deadline: float, boxes: float = math.inf) -> None:
    """Take turns until each has a verdict, can go no further, or has bounded that many boxes."""
    while busy := [p for p in provers if p.verdict == "unknown" and p.can_advance and p.boxes < boxes]:
        for prover in busy:
            if monotonic() >= deadline:
                return
            prover.advance()


def conclude(prover: Prover, deadline: float) -> Proof:
    """The prover's result. If that leaves out states where the condition loses, those are looked at too."""
    prop, policy, outcome, note = prover.prop, prover.prop.policy, prover.verdict, ""
    yields_to = tuple(prop.problem.conditions[index].name for index in sorted(prop.yields_to))
    winners, scope = ", ".join(map(repr, yields_to)), scope_of(policy, prop.condition)
    if yields_to and outcome == "proved":
        prover = Prover(Property(policy, prop.index, yielding=False), np.random.default_rng(0))
        work([prover], deadline)
        note = f"; it is proved except where it conflicts with {winners}" * (prover.verdict != "proved")
    elif yields_to:
        note = f"; it conflicts with {winners}, and no network can switch at once at the border"
    if (state := prover.counterexample) is not None:
        given = declared_probability(policy, prop.condition, state)
        finding = f"the network gives {given:.6g} at {prop.problem.describe_state(state)}"
    elif prover.verdict == "proved":
        finding = (
            "the network meets it at every state" if prover.boxes else "it applies at no state"
        ) + scope
    else:
        share, obstacle = math.floor(1000 * prover.share_proved) / 1000, prover.obstacle or OUT_OF_TIME
        finding = f"no counterexample was found, and {share:.1%} of its volume is proved: {obstacle}"
    weakest, share = next(iter(prover.weak), None), prover.share_proved
    return Proof(
        outcome, prover.verdict, finding + note, scope, state, weakest, share, prover.boxes, yields_to
    )


def unexamined(policy: Policy, index: int, reason: str) -> Proof:
    """For a condition that was not looked at."""
    return Proof(
        "unknown",
        "unknown",
        f"the network was not examined: {reason}",
        scope_of(policy, policy.problem.conditions[index]),
    )


def scope_of(policy: Policy, condition: Condition) -> str:
    """What a proof covers. A space that training has left says nothing of where it ends."""
    (low, high), layout = box_of(policy, condition), policy.problem.observations
    open_ended = [i for i in policy.beyond if not (condition.box and condition.written[:, i].all())]
    if not open_ended:
        return "" if condition.box and condition.written.all() else " within the observation space"
    spans = ", ".join(f"{layout.names[i]} from {low[i]:g} to {high[i]:g}" for i in open_ended[:5])
    return f" with {spans}, which is as far as training went outside the observation space"


def declared_probability(policy: Policy, condition: Condition, state: np.ndarray) -> float:
    """What the network gives the action as the user wrote it, also where that was an upper bound."""
    cells = condition.rest if condition.declaration.is_upper else condition.cells
    return float(policy.cell_probabilities(state[None], guard=False)[0, cells].sum())
