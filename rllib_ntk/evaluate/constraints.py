"""The verdicts of points, regions, rules, `require`s and the action mask, from the states of fresh episodes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rllib_ntk.constraints.problem import MASK, Condition
from rllib_ntk.evaluate.compliance import Compliance, box_figures
from rllib_ntk.evaluate.phrases import counted, percent
from rllib_ntk.evaluate.verdicts import Conflicts, Verdict, Word, decide
from rllib_ntk.policy.guard import MASK_TAUGHT_TO
from rllib_ntk.verify.proof import Proof


class Trained(NamedTuple):
    """What a run knows of a constraint beyond the fresh episodes."""

    fired: int  # steps of training
    lost: int  # those on which it lost a conflict
    proof: Proof | None


def constraint_verdicts(
    compliance: Compliance,
    guard: bool,
    rng: np.random.Generator,
    trained: Mapping[str, Trained] | None = None,
) -> list[Verdict]:
    """In the file's order, after the action mask's. Regions are also tried on draws from their boxes."""
    problem = compliance.problem
    found = {verdict.name: verdict for verdict in _point_verdicts(compliance)}
    for index, condition in enumerate(problem.conditions):
        box = box_figures(compliance, index, rng) if condition.box else None
        known, name = trained[condition.name] if trained else None, str(condition.declaration.name)
        verdict = _condition_verdict(condition, compliance.figures(index), box, guard, known)
        if name not in found or (found[name].ok and not verdict.ok):  # a mask on many parts has one for each
            found[name] = replace(verdict, name=name)
    for column, name in enumerate(problem.counted):
        found[name] = _counted_verdict(compliance, column, guard, trained[name] if trained else None)
    return [found[MASK] for _ in range(bool(problem.mask))] + [
        found.get(str(entry.name))
        or Verdict(str(entry.name), entry.kind, Word.MET, "Every policy meets this bound.")
        for entry in problem.constraints
    ]


def _counted_verdict(compliance: Compliance, column: int, guard: bool, trained: Trained | None) -> Verdict:
    """Of a `require` or the action mask, from the very actions that the environment was given."""
    name, broken = compliance.problem.counted[column], int(compliance.breaches[column])
    is_mask = column == len(compliance.problem.requirements)
    counts = [(broken, compliance.steps, "fresh")] + (
        [(trained.lost, trained.fired, "training")] if trained else []
    )
    detail = f"It was broken on {' and '.join(f'{lost:,} of {steps:,} {what} steps' for lost, steps, what in counts)}."
    if not (guard or is_mask):
        word = Word.NOT_MET if broken else Word.UNKNOWN
        detail += " The guard is off, so nothing holds it."
    elif any(lost for lost, _, _ in counts):
        word, where = Word.YIELDS, compliance.first_breach.get(column)
        cause = (
            "The environment left no legal action"
            if is_mask
            else "No action was found that meets it along with what outranks it"
        )
        detail += f" {cause}{f', for one at {where}' if where else ''}."
    else:
        word = Word.HELD
    figures = {"steps": compliance.steps, "breaches": broken} | (
        {"training_breaches": trained.lost} if trained else {}
    )
    return Verdict(name, "mask" if is_mask else "require", word, detail, figures, exact=True)


def _point_verdicts(compliance: Compliance) -> Iterator[Verdict]:
    problem, points, tolerance = compliance.problem, compliance.problem.points, compliance.tolerance
    all_margins = compliance.policy.point_margins(compliance.deterministic)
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
    if unheld := sum(figures["unheld"] for figures, _ in used):
        word, detail = (
            Word.NOT_MET,
            f"{detail} At {counted(unheld, 'state')} the action that is taken misses it, guard or no guard.",
        )
    return Verdict(condition.name, condition.declaration.kind, word, detail, figures, condition.exact)


def _shares(figures: dict[str, Any], what: str, mask: bool) -> str:
    meets = f"comes within {1 - MASK_TAUGHT_TO:.2g}" if mask else "meets it"
    text = (
        f"of {figures['states']:,} {what}, the network alone {meets} on {percent(figures['network_share'])}, "
        f"and with the guard on {percent(figures['guarded_share'])}"
    )
    return text + (f" (it lost {counted(figures['conflicts'], 'conflict')})" if figures["conflicts"] else "")
