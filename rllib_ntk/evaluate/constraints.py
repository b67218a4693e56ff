"""The verdicts of points, regions and rules, from the states of fresh episodes."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from rllib_ntk.constraints.problem import Condition
from rllib_ntk.evaluate.compliance import Compliance, box_figures
from rllib_ntk.evaluate.phrases import counted, percent
from rllib_ntk.evaluate.verdicts import Conflicts, Verdict, Word, decide
from rllib_ntk.policy.guard import MASK_TAUGHT_TO
from rllib_ntk.policy.policy import Policy
from rllib_ntk.verify.proof import Proof


class Trained(NamedTuple):
    """What a run knows of a rule or region beyond the fresh episodes."""

    fired: int  # steps of training
    lost: int
    proof: Proof | None


def constraint_verdicts(
    compliance: Compliance,
    guard: bool,
    rng: np.random.Generator,
    trained: Mapping[str, Trained] | None = None,
) -> list[Verdict]:
    """In the file's order. Regions are also tried on draws from their boxes."""
    policy, problem, tolerance = compliance.policy, compliance.problem, compliance.tolerance
    found = {verdict.name: verdict for verdict in _point_verdicts(policy, tolerance)}
    for index, condition in enumerate(problem.conditions):
        box = box_figures(policy, index, tolerance, rng) if condition.box else None
        known = trained[condition.name] if trained else None
        found[condition.name] = _condition_verdict(condition, compliance.figures(index), box, guard, known)
    return [
        found.get(str(entry.name))
        or Verdict(str(entry.name), entry.kind, Word.MET, "Every policy meets this bound.")
        for entry in problem.constraints
    ]


def _point_verdicts(policy: Policy, tolerance: float) -> Iterator[Verdict]:
    problem, points, all_margins = policy.problem, policy.problem.points, policy.point_margins()
    for position, entry in enumerate(problem.constraints):
        if entry.kind != "point":
            continue
        margins, states = all_margins[points.owner == position], points.states[points.owner == position]
        if not len(margins):
            word = Word.MET if (all_margins >= -tolerance).all() else Word.UNKNOWN
            yield Verdict(str(entry.name), "point", word, "It asks for nothing beyond the other points.")
            continue
        count, missed = len(margins), int((~(margins >= -tolerance)).sum())
        margin, state = float(margins.min()), problem.describe_state(states[margins.argmin()])
        detail = f"The network meets {count - missed:,} of {counted(count, 'point')}; the least margin is {margin:+.2g}"
        detail += f", at {state}." if missed else "."
        figures = {"points": count, "worst": {"state": state, "margin": margin}}
        yield Verdict(str(entry.name), "point", Word.NOT_MET if missed else Word.MET, detail, figures)


def _condition_verdict(
    condition: Condition,
    visited: dict[str, Any],
    box: dict[str, Any] | None,
    guard: bool,
    trained: Trained | None,
) -> Verdict:
    samples = (visited, "visited states"), (box, "states drawn from the region")
    used = [(figures, what) for figures, what in samples if figures and figures["states"]]
    states, lost, broken = (
        sum(figures[key] for figures, _ in used) for key in ("states", "conflicts", "broken")
    )
    fired, lost_before, proof = trained or (0, 0, None)
    network = Word.NOT_MET if broken else Word.MET if used else Word.UNKNOWN if fired else Word.NEVER_FIRED
    sentences = [
        "; ".join(_shares(*each, condition.exact) for each in used) or "it fired on no state visited"
    ]
    figures = visited | ({"box": box} if box else {})
    if (
        proof
        and proof.outcome == Word.PROVED
        and network is Word.MET
        and not (condition.exact or condition.equal)
    ):
        network, sentences = Word.PROVED, [f"the network alone meets it on the whole region{proof.scope}"]
    elif proof and proof.outcome != Word.PROVED:
        network = Word(proof.outcome) if network is Word.MET else network
        sentences.append(f"the proof for the network alone came out {proof.outcome}")
    if trained:
        losses = f", and lost a conflict on {lost_before:,}" * bool(lost_before)
        sentences.insert(0, f"fired on {counted(fired, 'step')} of training{losses}")
        figures |= {"fired": fired} | ({"proof": proof.outcome} if proof else {})
    if condition.exact and (lost or lost_before):
        sentences.append("where the exact constraints leave no action, one that it forbids had to be taken")
    conflicts = (
        Conflicts.ALL
        if used and lost == states
        else Conflicts.SOME
        if lost or lost_before
        else Conflicts.NONE
    )
    detail = " ".join(f"{sentence[0].upper()}{sentence[1:]}." for sentence in sentences)
    word = decide(condition, guard, network, conflicts)
    return Verdict(condition.name, condition.declaration.kind, word, detail, figures, condition.exact)


def _shares(figures: dict[str, Any], what: str, mask: bool) -> str:
    meets = f"comes within {1 - MASK_TAUGHT_TO:.2g}" if mask else "meets it"
    text = (
        f"of {figures['states']:,} {what}, the network alone {meets} on {percent(figures['network_share'])}, "
        f"and with the guard on {percent(figures['guarded_share'])}"
    )
    return text + (f" (it lost {counted(figures['conflicts'], 'conflict')})" if figures["conflicts"] else "")
