"""Prove that a policy obeys its regions and rules at every state, or find a state where it does not."""

import math
from os import PathLike
from time import monotonic
from typing import Any

import numpy as np

from rllib_ntk.errors import InputError
from rllib_ntk.evaluate.verdicts import Conflicts, Verdict, Word, decide
from rllib_ntk.policy.guard import MASK_TAUGHT_TO
from rllib_ntk.policy.policy import Policy
from rllib_ntk.policy.threads import threads_for
from rllib_ntk.storage.evidence import VERIFICATION, keep, subject
from rllib_ntk.storage.folder import RunFolder
from rllib_ntk.verify.conflicts import Conflict, find_conflict
from rllib_ntk.verify.proof import OUT_OF_TIME, Proof, conclude, declared_probability, unexamined, work
from rllib_ntk.verify.properties import EQUAL_WITHIN, Property
from rllib_ntk.verify.prover import Prover


def verify_run(folder: str | PathLike[str], seconds: float = 60) -> list[dict[str, Any]]:
    """`verify` a run's saved policy, and keep the result. This imports the code that its experiment names."""
    run = RunFolder(folder)
    about, results = subject(run), verify(run.policy(), seconds)
    keep(run, VERIFICATION, about, {"verdicts": results})
    return results


def verify(policy: Policy, seconds: float = 60, rules: bool = True) -> list[dict[str, Any]]:
    """One result for each region, then for each rule, in the file's order. The rules get the time that is left.

    Each says what holds for the network alone, and for the policy with its guard.
    """
    if not 0 < seconds < math.inf:
        raise InputError(f"seconds is {seconds!r}. Give a number above 0.")
    deadline, conditions = monotonic() + seconds, policy.problem.conditions
    positions = {entry.name: position for position, entry in enumerate(policy.problem.constraints)}
    order = sorted(range(len(conditions)), key=lambda i: positions[conditions[i].declaration.name])
    regions = [i for i in order if conditions[i].box]
    others = [i for i in order if rules and not conditions[i].box]
    conflicts = {
        i: find_conflict(policy, i, monotonic() + seconds / 2 / len(order)) for i in regions + others
    }
    proofs, layout = _examine(policy, regions, deadline), policy.problem.observations
    if unbounded := np.flatnonzero(np.isinf(layout.high - layout.low)).tolist():
        names = ", ".join(layout.names[i] for i in unbounded[:5])
        reason = f"the observation space is unbounded in {names}; a region with `within` can be proved"
        proofs += [unexamined(policy, index, reason) for index in others]
    else:
        proofs += _examine(policy, others, deadline)
    return [
        _verdict(policy, i, proof, conflicts[i]).to_json(policy.problem)
        for i, proof in zip(conflicts, proofs, strict=True)
    ]


def _examine(policy: Policy, indices: list[int], deadline: float) -> list[Proof]:
    with threads_for(policy):
        provers = {
            i: Prover(Property(policy, i), np.random.default_rng(i))
            for i in indices
            if monotonic() < deadline
        }
        work(list(provers.values()), deadline)
        return [
            conclude(provers[i], deadline) if i in provers else unexamined(policy, i, OUT_OF_TIME)
            for i in indices
        ]


def _verdict(policy: Policy, index: int, proof: Proof, conflict: Conflict) -> Verdict:
    problem, condition, guarded = policy.problem, policy.problem.conditions[index], policy.guarded
    detail, state = f"{proof.finding}.", proof.counterexample
    network = Word(proof.outcome if guarded else proof.everywhere)
    if condition.exact or condition.equal:
        near = EQUAL_WITHIN if condition.equal else 1 - MASK_TAUGHT_TO
        detail = f"only the guard can hold it exactly; to within {near:.2g}, {detail}"
        if not guarded and state is None and proof.weakest is not None:
            p = policy.cell_probabilities(proof.weakest[None], guard=False)[0, condition.cells].sum()
            network, state = (Word.VIOLATED, proof.weakest) if p != condition.target else (network, None)
    rivals = [problem.conditions[rival].name for rival in conflict.rivals]
    if not guarded:
        conflicts, guard = Conflicts.NONE, "off"
    elif conflict.state is not None:
        conflicts, guard = Conflicts.SOME, "yields"
        detail += f" It yields to {', '.join(map(repr, rivals))} at {problem.describe_state(conflict.state)}"
        detail += ", where the policy takes an action that it forbids." if condition.exact else "."
    elif conflict.excluded:
        conflicts, guard = Conflicts.NONE, "holds"
        detail += f" With the guard it holds by construction: it can lose no conflict{proof.scope}."
    else:
        conflicts, guard = Conflicts.OPEN, "unknown"
        detail += " No state was found where it loses a conflict, but none was ruled out."
        detail += (
            " It may lose one to a `require`, or to the environment's mask." * policy.guard.contested[index]
        )
    figures = {
        "network": proof.everywhere,
        "outside_conflicts": proof.outcome,
        "counterexample": None if state is None else state.tolist(),
        "probability": None if state is None else declared_probability(policy, condition, state),
        "share_proved": proof.share_proved,
        "boxes": proof.boxes,
        "guard": guard,
        "conflict": conflict.state.tolist() if guarded and conflict.state is not None else None,
        "yields_to": sorted({*rivals, *proof.yields_to}),
    }
    word = decide(condition, guarded, network, conflicts, strict=True)
    return Verdict(condition.name, condition.declaration.kind, word, detail, figures, condition.exact)
