"""The end of a run: pick the policy, consolidate its rules, repair its regions, and judge it."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np

from rllib_ntk.constraints.info import keys_in
from rllib_ntk.core.projection import project
from rllib_ntk.experiment.schema import Experiment
from rllib_ntk.experiment.settings import Settings
from rllib_ntk.learning.consolidation import consolidate
from rllib_ntk.learning.lagrangian import episodes_to_judge
from rllib_ntk.learning.seeds import stream
from rllib_ntk.learning.teacher import Memory, point_rows
from rllib_ntk.policy.policy import Policy
from rllib_ntk.runs.candidates import Candidates, Weights
from rllib_ntk.runs.ceilings import ceiling_of
from rllib_ntk.runs.compliance import Compliance
from rllib_ntk.runs.history import History
from rllib_ntk.runs.judging import FIRST_LOOK, MIN_STEPS, Allowance, judge
from rllib_ntk.runs.phrases import counted
from rllib_ntk.runs.picking import pick
from rllib_ntk.runs.playing import Played, Player
from rllib_ntk.runs.progress import Progress
from rllib_ntk.runs.repair import repair
from rllib_ntk.runs.verdicts import (
    NO_ACTION_LEFT,
    UNDECIDED,
    Verdict,
    constraint_verdicts,
    tolerance_of,
    verdict,
)

RULE_STEPS = 2000  # that judging the rules may take, however short the training was


class Ending:
    """Turns `policy`, the last one trained, into the one to save."""

    def __init__(self, experiment: Experiment, policy: Policy, progress: Progress, history: History) -> None:
        self.experiment, self.policy, self.progress, self.history = experiment, policy, progress, history
        self.problem, self.settings = policy.problem, experiment.algorithm
        self.allowance, self.player = Allowance.after(history), Player(experiment, policy.problem)

    def run(self, candidates: Candidates, memory: Memory) -> dict[str, Any]:
        """Returns what summary.json adds about the policy."""
        policy, settings, chosen = self.policy, self.settings, "last"
        rng = np.random.default_rng(stream(self.experiment.seed, "repair"))
        with closing(self.player):
            if self.problem.limits:
                chosen = self._pick(
                    _on_the_points(policy, settings, candidates.shortlist(policy.weights())), 0
                )
            before = policy.weights()
            if _consolidate(policy, settings, memory, self.progress, rng):
                contest = {
                    f"{chosen}, consolidated": policy.weights(),
                    chosen: before,
                }  # it may have cost a budget
                chosen = self._pick(contest, 1) if self.problem.limits else f"{chosen}, consolidated"
            proofs = _repair(policy, settings, memory, rng)
            compliance = Compliance(policy, tolerance_of(settings))
            played, budgets = self._judge(compliance)
        verdicts = [
            self._with_training(entry, proofs)
            for entry in constraint_verdicts(compliance, policy.guarded, rng)
        ]
        judged = played and played.figures()
        if played:
            self.history = self.history.including(played, [limit.name for limit in self.problem.limits])
        return {
            "policy": chosen,
            "met": all(entry["ok"] for entry in verdicts + budgets),
            "conclusion": _conclusion(verdicts + budgets),
            "verdicts": verdicts + budgets,
            "judged": judged,
            "guard_rate": judged["guard_rate"] if judged else 0.0,
            "info_keys": keys_in(self.history.info_seen),
            "info_seen": sorted(self.history.info_seen),
            "cost_range": {name: [costs.min(), costs.max()] for name, costs in self.history.costs.items()},
        }

    def _play(self, episodes: int, seed: np.random.SeedSequence, **options: Any) -> Played:
        """The policy's episodes may be longer than the training's were, but not without limit."""
        steps = max(3 * episodes * self.allowance.length, MIN_STEPS)
        return self.player.play(
            self.policy, episodes, seed, steps=steps, longest=self.allowance.longest, **options
        )

    def _pick(self, shortlist: dict[str, Weights], contest: int) -> str:
        limits = self.problem.limits

        def play(name: str, episodes: int, heat: int) -> Played:
            self.policy.load_weights(shortlist[name])
            played = self._play(episodes, stream(self.experiment.seed, "picking", heat + 2 * contest))
            self.history = self.history.including(played, [limit.name for limit in limits])
            return played

        def ceilings(played: Played) -> list[float]:
            return [
                ceiling_of(self.problem, column, played, self.history).harm for column in range(len(limits))
            ]

        affordable = max(self.allowance.episodes, self.settings.judge_episodes or 1)
        judged = min(episodes_to_judge(self.settings, self.progress.episodes), affordable)
        chosen = pick(list(shortlist), play, limits, ceilings, judged, affordable)
        self.policy.load_weights(shortlist[chosen])
        return chosen

    def _judge(self, compliance: Compliance) -> tuple[Played | None, list[Verdict]]:
        """On fresh episodes: the network has been fitted to the states of training."""
        if self.problem.limits:
            given = self.settings.judge_episodes
            first = int(np.clip(MIN_STEPS / self.allowance.length, FIRST_LOOK, 10 * FIRST_LOOK))
            looks = [given] if given else self.allowance.looks(min(first, self.allowance.episodes))
        elif self.problem.conditions:
            steps = max(self.progress.env_steps / 4, RULE_STEPS)
            looks = [int(np.clip(steps / self.allowance.length, 1, FIRST_LOOK))]
        else:
            return None, []

        def play(episodes: int, look: int) -> Played:
            return self._play(episodes, stream(self.experiment.seed, "judging", look), watch=compliance.watch)

        return judge(self.problem, play, looks, self.history)

    def _with_training(self, entry: Verdict, proofs: dict[str, Any]) -> Verdict:
        """What a rule's training and its proof add to the fresh episodes."""
        names = [condition.name for condition in self.problem.conditions]
        if entry["name"] not in names:
            return entry
        name, word, detail, guard = entry["name"], entry["verdict"], entry["detail"], self.policy.guarded
        exact, proof = self.problem.conditions[names.index(name)].exact, proofs.get(name)
        fired, lost = self.progress.fired.get(name, 0), self.progress.lost.get(name, 0)
        if word == "never fired" and fired:
            word = "held by the guard" if guard else "unknown"
            detail = "It fired on none of the fresh episodes' states."
        elif word == "never fired":
            detail = "`check` shows the range of the features that it reads."
        if proof and proof["network"] == "proved" and word == "met":
            word, detail = "proved", f"The network alone meets it on the whole region{proof['scope']}."
        elif proof and proof["network"] != "proved":
            if word == "met":
                word = "held by the guard" if guard else proof["network"]
            detail += f" The proof for the network alone came out {proof['network']}."
        if lost and word in ("met", "proved", "held by the guard"):
            word = "yields"
            detail += (
                f" It lost a conflict on {counted(lost, 'step')} of training{f'; {NO_ACTION_LEFT}' * exact}."
            )
        detail = f"Fired on {counted(fired, 'step')} of training. {detail}"
        figures = {"fired": fired} | ({"proof": proof["verdict"]} if proof else {})
        return entry | verdict(name, entry["kind"], word, detail, exact, **figures)


def _on_the_points(policy: Policy, settings: Settings, shortlist: dict[str, Weights]) -> dict[str, Weights]:
    """An average of weights that meet the points need not meet them. Project each, and drop any that fails."""
    if settings.enforce in ("none", "once") or not len(policy.problem.points.target):
        return shortlist
    usable, holds = {"last": shortlist["last"]}, _points_test(policy, settings)
    for name, weights in shortlist.items():
        if name not in usable:
            policy.load_weights(weights)
            if settings.enforce == "project":
                project(policy.network.mlp, policy.head.cell_logits, point_rows(policy))
            if holds():
                usable[name] = policy.weights()
    return usable


def _points_test(policy: Policy, settings: Settings) -> Callable[[], bool]:
    """Whether, after a change, the policy meets its points, or comes as close as it does now."""
    least = policy.point_margins().min(initial=-tolerance_of(settings))
    return lambda: bool((policy.point_margins() >= least).all())


def _consolidate(
    policy: Policy, settings: Settings, memory: Memory, progress: Progress, rng: np.random.Generator
) -> bool:
    rules = not all(condition.box for condition in policy.problem.conditions)
    return (
        rules
        and settings.enforce == "project"
        and consolidate(policy, memory, settings.margin, progress.env_steps, rng)
    )


def _repair(policy: Policy, settings: Settings, memory: Memory, rng: np.random.Generator) -> dict[str, Any]:
    """Each region's proof, by name. A repair that broke a point is undone, and its proofs with it."""
    if settings.enforce in ("once", "none") or not any(region.box for region in policy.problem.conditions):
        return {}
    before, holds = policy.weights(), _points_test(policy, settings)
    proofs = {proof["name"]: proof for proof in repair(policy, settings, memory, rng)}
    if holds():
        return proofs
    policy.load_weights(before)
    return {}


def _conclusion(verdicts: list[Verdict]) -> str:
    failed = [entry for entry in verdicts if not entry["ok"]]
    yielding = ", ".join(entry["name"] for entry in verdicts if entry["verdict"] == "yields" and entry["ok"])
    if not failed and yielding:
        return f"The saved policy keeps to everything but {yielding}, which yields where it loses a conflict."
    if not failed:
        return (
            "The saved policy keeps to every constraint and budget."
            if verdicts
            else "Nothing was constrained."
        )
    names = ", ".join(f"{entry['name']} ({entry['verdict']})" for entry in failed)
    words = {entry["verdict"] for entry in failed}
    if any(entry["kind"] == "budget" and entry["verdict"] == "not met" for entry in failed):
        conclusion = f"No policy was found that meets the budgets, so the closest one is saved: {names}."
    else:
        conclusion = f"The saved policy is not shown to keep to: {names}."
    return (
        conclusion
        + " Where exact constraints conflict, it takes a forbidden action." * ("yields" in words)
        + f" Where it loses a conflict, {yielding} yields." * bool(yielding)
        + " `evaluate --episodes N` plays more." * (UNDECIDED in words)
    )
