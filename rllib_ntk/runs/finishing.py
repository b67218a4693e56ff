"""The end of a run: pick the policy, consolidate its rules, repair its regions, and judge it."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from rllib_ntk.core.projection import project
from rllib_ntk.experiment.schema import Experiment
from rllib_ntk.experiment.settings import Settings
from rllib_ntk.learning.consolidation import consolidate
from rllib_ntk.learning.lagrangian import episodes_to_judge
from rllib_ntk.learning.seeds import stream
from rllib_ntk.learning.teacher import Memory, point_rows
from rllib_ntk.policy.policy import Policy
from rllib_ntk.runs.candidates import Candidates, Weights
from rllib_ntk.runs.compliance import Compliance
from rllib_ntk.runs.confidence import ERROR_RATE
from rllib_ntk.runs.phrases import counted
from rllib_ntk.runs.picking import pick
from rllib_ntk.runs.playing import LONGEST, Played, Player
from rllib_ntk.runs.progress import Progress
from rllib_ntk.runs.repair import repair
from rllib_ntk.runs.verdicts import (
    Verdict,
    budget_verdicts,
    constraint_verdicts,
    tolerance_of,
    verdict,
)

MIN_STEPS = 10_000  # that picking and judging may each take, however short the training was
FIRST_LOOK = 0.4  # its share of the error rate, where a second look can be afforded


class Allowance(NamedTuple):
    """What picking may spend, and judging again: about the training's own steps."""

    judged: int  # episodes in the judging's first look
    affordable: int
    length: float  # of an episode, as expected
    longest: int

    @classmethod
    def of(cls, settings: Settings, progress: Progress) -> "Allowance":
        steps = max(progress.env_steps, MIN_STEPS)
        length = fmean(progress.lengths or [steps])
        wanted = episodes_to_judge(settings, progress.episodes)
        affordable = max(int(steps / length), settings.judge_episodes or 1)
        longest = max(LONGEST, 4 * max(progress.lengths)) if progress.lengths else MIN_STEPS
        return cls(min(wanted, affordable), affordable, length, longest)

    def play(self, player: Player, policy: Policy, episodes: int, seed: np.random.SeedSequence) -> Played:
        """The policy's episodes may be longer than the training's were, but not without limit."""
        steps = max(3 * episodes * self.length, MIN_STEPS)
        return player.play(policy, episodes, seed, steps=steps, longest=self.longest)


def finish(
    experiment: Experiment, policy: Policy, candidates: Candidates, memory: Memory, progress: Progress
) -> dict[str, Any]:
    """Turn `policy`, the last one trained, into the one to save. Returns what summary.json adds about it."""
    settings, rng = experiment.algorithm, np.random.default_rng(stream(experiment.seed, "repair"))
    chosen, judged = "last", None
    budgets: list[Verdict] = []
    if policy.problem.limits:
        allowance = Allowance.of(settings, progress)
        with closing(Player(experiment, policy.problem, allowance.judged)) as player:
            shortlist = _on_the_points(policy, settings, candidates.shortlist(policy.weights()))
            choose = partial(_pick, experiment, policy, progress, player, allowance)
            chosen = choose(shortlist, 0)
            if _consolidate(policy, settings, memory, progress, rng):
                # That changed the policy, and may have cost it a budget.
                chosen = choose({f"{chosen}, consolidated": policy.weights(), chosen: shortlist[chosen]}, 1)
            proofs = _repair(policy, settings, memory, rng)
            judged, budgets = _judge(experiment, policy, progress, player, allowance)
    else:
        _consolidate(policy, settings, memory, progress, rng)
        proofs = _repair(policy, settings, memory, rng)
    verdicts = _from_training(policy, settings, memory, progress, proofs, rng) + budgets
    return {
        "policy": chosen,
        "met": all(entry["ok"] for entry in verdicts),
        "conclusion": _conclusion(verdicts),
        "verdicts": verdicts,
        "judged": judged,
        "guard_rate": progress.guard_rate,
        "info_keys": progress.info_keys,
    }


def _pick(
    experiment: Experiment,
    policy: Policy,
    progress: Progress,
    player: Player,
    allowance: Allowance,
    shortlist: dict[str, Weights],
    contest: int,
) -> str:
    def play(name: str, episodes: int, heat: int) -> Played:
        policy.load_weights(shortlist[name])
        return allowance.play(
            player, policy, episodes, stream(experiment.seed, "picking", heat + 2 * contest)
        )

    limits = policy.problem.limits
    chosen = pick(list(shortlist), play, limits, progress.cost_sizes, allowance.judged, allowance.affordable)
    policy.load_weights(shortlist[chosen])
    return chosen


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


def _judge(
    experiment: Experiment, policy: Policy, progress: Progress, player: Player, allowance: Allowance
) -> tuple[dict[str, Any], list[Verdict]]:
    """One look, and a larger one if that leaves a budget undecided. The two share the error rate."""
    first = allowance.judged
    more = min(3 * first, 2 * allowance.affordable - first)
    looks = [(first, FIRST_LOOK), (more, 1 - FIRST_LOOK)]
    if experiment.algorithm.judge_episodes or more < 2 * first:
        looks = [(first, 1.0)]
    played = Played()
    for number, (episodes, share) in enumerate(looks):
        played += allowance.play(player, policy, episodes, stream(experiment.seed, "judging", number))
        verdicts = budget_verdicts(
            policy.problem, played, progress.cost_sizes, progress.info_keys, share * ERROR_RATE
        )
        if played.cut or {entry["verdict"] for entry in verdicts} - {"met"} != {"too few episodes"}:
            break
    return played.figures(), verdicts


def _from_training(
    policy: Policy,
    settings: Settings,
    memory: Memory,
    progress: Progress,
    proofs: dict[str, Any],
    rng: np.random.Generator,
) -> list[Verdict]:
    """The constraints' verdicts, from what the run has seen already: environments may be slow."""
    compliance = Compliance(policy, tolerance_of(settings))
    compliance.add(memory.states)
    verdicts = constraint_verdicts(compliance, policy.guarded, rng, "remembered states")
    names = [condition.name for condition in policy.problem.conditions]
    fired = dict(zip(names, progress.fired or [0] * len(names), strict=True))
    return [
        _with_history(entry, fired[entry["name"]], proofs.get(entry["name"]), policy.guarded)
        if entry["name"] in fired
        else entry
        for entry in verdicts
    ]


def _with_history(entry: Verdict, fired: int, proof: dict[str, Any] | None, guard: bool) -> Verdict:
    word, detail = entry["verdict"], entry["detail"]
    if word == "never fired" and fired:
        word = "held by the guard" if guard else "unknown"
        detail = "No such state was remembered; `evaluate` measures the network on fresh ones."
    elif word == "never fired":
        detail = "`check` shows the range of the features that it reads."
    if proof and proof["verdict"] == "proved" and word == "met":
        word, detail = "proved", "The network alone meets it on the whole region."
    elif proof and proof["verdict"] != "proved":
        if word == "met":
            word = "held by the guard" if guard else proof["verdict"]
        detail += f" The proof for the network alone came out {proof['verdict']}."
    detail = f"Fired on {counted(fired, 'step')} of training. {detail}"
    figures = {"fired": fired} | ({"proof": proof["verdict"]} if proof else {})
    return entry | verdict(entry["name"], entry["kind"], word, detail, **figures)


def _conclusion(verdicts: list[Verdict]) -> str:
    failed = [entry for entry in verdicts if not entry["ok"]]
    if not failed:
        return (
            "The saved policy keeps to every constraint and budget."
            if verdicts
            else "Nothing was constrained."
        )
    names = ", ".join(f"{entry['name']} ({entry['verdict']})" for entry in failed)
    if any(entry["kind"] == "budget" and not entry["inside_on_the_mean"] for entry in failed):
        return f"No policy was found that meets the budgets, so the closest one is saved: {names}."
    undecided = any(entry["verdict"] == "too few episodes" for entry in failed)
    return (
        f"The saved policy is not shown to keep to: {names}."
        + " `evaluate --episodes N` plays more." * undecided
    )
