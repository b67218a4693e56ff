"""Verdicts, and the one place where that of a rule or region is decided."""

from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import Any

from rllib_ntk.constraints.problem import Condition, Problem

MAX_NAMED = 8  # in the conclusion


class Word(StrEnum):
    """The manual's reference says what each one means."""

    MET = "met"
    PROVED = "proved"
    HELD = "held by the guard"
    NEVER_FIRED = "never fired"
    YIELDS = "yields"
    NOT_MET = "not met"
    VIOLATED = "violated"
    UNKNOWN = "unknown"
    TOO_FEW = "too few episodes"
    NEVER_OBSERVED = "never observed"


class Conflicts(Enum):
    """Where a rule or region loses to another, among the states in question."""

    NONE = auto()
    SOME = auto()
    ALL = auto()
    OPEN = auto()  # neither found nor ruled out


@dataclass(frozen=True)
class Verdict:
    """On one constraint or budget: a word, a sentence, and the figures behind them."""

    name: str
    kind: str
    word: Word
    detail: str
    figures: dict[str, Any] = field(default_factory=dict)
    exact: bool = False

    @property
    def ok(self) -> bool:
        """Whether the user has what she asked for."""
        fine = self.word in (Word.MET, Word.PROVED, Word.HELD, Word.NEVER_FIRED)
        return fine or (self.word is Word.YIELDS and not self.exact)

    def to_json(self, problem: Problem) -> dict[str, Any]:
        """As summary.json and `--json` have it."""
        head = {"name": self.name, "kind": self.kind, "verdict": self.word.value, "ok": self.ok}
        head["words"] = problem.describe(self.name)
        return head | {"detail": self.detail[0].upper() + self.detail[1:]} | self.figures


def decide(
    condition: Condition, guarded: bool, network: Word, conflicts: Conflicts, strict: bool = False
) -> Word:
    """The verdict of a rule or region, from what is known of the `network` alone where that wins its conflicts.

    That is NEVER_FIRED, MET or NOT_MET from states, or PROVED, VIOLATED or UNKNOWN from a proof. With `strict`, the
    guard does not make up for a counterexample, nor for a region that is not proved.
    """
    # A network is proved only to come close to an equality, and never reaches a mask.
    guard_only = condition.exact or (condition.equal and network not in (Word.MET, Word.NOT_MET))
    shown = network in (Word.MET, Word.PROVED)
    if network is Word.NEVER_FIRED:
        return network
    if conflicts is Conflicts.ALL and not condition.exact:
        return Word.NOT_MET
    if not guarded and (guard_only or not shown):
        return {Word.MET: Word.NOT_MET, Word.PROVED: Word.UNKNOWN}.get(network, network)
    if strict and not guard_only and (network is Word.VIOLATED or (condition.box and not shown)):
        return network
    if conflicts is not Conflicts.NONE:
        return Word.UNKNOWN if conflicts is Conflicts.OPEN else Word.YIELDS
    return network if shown and not guard_only else Word.HELD


def _listed(names: list[str]) -> str:
    return ", ".join(names[:MAX_NAMED]) + f" and {len(names) - MAX_NAMED:,} more" * (len(names) > MAX_NAMED)


def conclusion(verdicts: list[Verdict]) -> str:
    """All of them in a sentence or three."""
    failed = [each for each in verdicts if not each.ok]
    yielding = _listed([each.name for each in verdicts if each.word is Word.YIELDS and each.ok])
    if not failed and yielding:
        return f"The saved policy keeps to everything but {yielding}, which yields where it loses a conflict."
    if not failed:
        return (
            "The saved policy keeps to every constraint and budget."
            if verdicts
            else "Nothing was constrained."
        )
    names, words = _listed([f"{each.name} ({each.word})" for each in failed]), {each.word for each in failed}
    if any(each.kind == "budget" and each.word is Word.NOT_MET for each in failed):
        first = f"No policy was found that meets the budgets, so the closest one is saved: {names}."
    else:
        first = f"The saved policy is not shown to keep to: {names}."
    return (
        first
        + " Where exact constraints conflict, it takes a forbidden action." * (Word.YIELDS in words)
        + f" Where it loses a conflict, {yielding} yields." * bool(yielding)
        + " `evaluate --episodes N` plays more." * (Word.TOO_FEW in words)
    )
