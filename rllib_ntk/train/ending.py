"""The end of a run: select the policy, distil its rules, repair its regions, and judge it."""

from collections.abc import Callable
from contextlib import closing
from copy import deepcopy
from math import log, sqrt
from typing import Any

import numpy as np

from rllib_ntk.collect.rollout import Rollout
from rllib_ntk.collect.seeds import stream
from rllib_ntk.constraints.info import keys_in
from rllib_ntk.enforce import enforcer_for
from rllib_ntk.enforce.distillation import ROUNDS
from rllib_ntk.evaluate.compliance import Compliance
from rllib_ntk.evaluate.constraints import Trained, constraint_verdicts
from rllib_ntk.evaluate.history import History
from rllib_ntk.evaluate.judging import FIRST_LOOK, MIN_STEPS, Allowance, judge
from rllib_ntk.evaluate.playing import Played, Player
from rllib_ntk.evaluate.selection import log_chance, select
from rllib_ntk.evaluate.standing import shortfall
from rllib_ntk.evaluate.verdicts import Verdict, conclusion
from rllib_ntk.experiment.schema import Experiment
from rllib_ntk.policy.policy import Policy
from rllib_ntk.storage.progress import Progress
from rllib_ntk.train.candidates import Candidates, Weights
from rllib_ntk.train.origin import change_from
from rllib_ntk.train.trainer import build_policy
from rllib_ntk.verify.proof import Proof

SHORT_STEPS, SHORT_SHARE = (
    2000,
    0.25,
)  # a comparison may take this many steps, or this share of the training's
NOTABLE, TOO_MUCH = 0.02, 0.05  # shares of the return that finishing may cost: with a remark, and at all
LESS_LIKELY = log(0.8)  # what distilling may take off the chance of meeting the budgets
FIRST_EPISODES = 20
UNTRAINED_STEPS = 24_000  # a run that only corrects a policy may spend as if it had trained for this long


class Ending:
    """Turns `policy`, the last one trained, into the one to save. `say` is told how far that has come."""

    def __init__(
        self,
        experiment: Experiment,
        policy: Policy,
        progress: Progress,
        history: History,
        say: Callable[[str], None],
        finisher: Callable[..., Any],
        player: Any = None,
    ) -> None:
        """`finisher` calls a method of a `Finisher` by name, wherever that is."""
        self.experiment, self.policy, self.progress, self.history, self.say = (
            experiment,
            policy,
            progress,
            history,
            say,
        )
        self.problem, self.settings = policy.problem, experiment.algorithm
        self.allowance, self.player = Allowance.after(history), player or Player(experiment, policy.problem)
        self.enforcer, self.finisher = enforcer_for(policy, self.settings), finisher
        self.rng = np.random.default_rng(stream(experiment.seed, "repair", 1 + ROUNDS))
        steps = max(SHORT_SHARE * progress.env_steps, min(SHORT_STEPS, self.allowance.steps))
        self.few = int(np.clip(steps / self.allowance.length, 1, FIRST_LOOK))  # episodes, for a comparison
        self.name, self.remarks, self.experience = "last", list[str](), progress.env_steps

    def run(
        self, candidates: Candidates, enforcer_state: dict[str, Any], origin: Weights | None = None
    ) -> dict[str, Any]:
        """Returns what summary.json adds about the policy. `origin` is a trained one that the run started from."""
        self.enforcer.load_state(enforcer_state)
        compliance = Compliance(self.policy, self.enforcer.tolerance)
        with closing(self.player):
            if origin and not self.progress.episodes:
                self._look_around()
            if len(shortlist := candidates.shortlist(self.policy.weights())) > 1:
                self._select(shortlist)
            proofs = self._teach()
            played, budgets = self._judge(compliance)
            change = {"change": self._compare_with_origin(origin)} if origin else {}
            self._compare_with_chance(played.returns if played else np.array(self.progress.returns))
        fired, lost = self.progress.fired, self.progress.lost
        trained = {
            name: Trained(fired.get(name, 0), lost.get(name, 0), proofs.get(name))
            for name in (*(condition.name for condition in self.problem.conditions), *self.problem.counted)
        }
        verdicts = constraint_verdicts(compliance, self.policy.guarded, self.rng, trained) + budgets
        judged = played and played.figures()
        return change | {
            "policy": self.name,
            "met": all(verdict.ok for verdict in verdicts),
            "conclusion": " ".join([conclusion(verdicts), *self.remarks]),
            "remarks": self.remarks,
            "verdicts": [verdict.to_json(self.problem) for verdict in verdicts],
            "judged": judged,
            "guard_rate": judged["guard_rate"] if judged else 0.0,
            "info_keys": keys_in(self.history.info_seen),
            "info_seen": sorted(self.history.info_seen),
            "cost_range": {name: [costs.min(), costs.max()] for name, costs in self.history.costs.items()},
        }

    def _play(
        self,
        phase: str,
        episodes: int,
        seed: np.random.SeedSequence,
        watch: Any = None,
        policy: Policy | None = None,
    ) -> Played:
        """The policy's episodes may be longer than the training's were, but not without limit."""
        done = 0

        def report(rollout: Rollout) -> None:
            nonlocal done
            done += len(rollout.episodes)
            self.say(f"{phase}: {done:,} of {episodes:,} episodes")
            if watch:
                watch(rollout)

        steps, longest = max(3 * episodes * self.allowance.length, MIN_STEPS), self.allowance.longest
        return self.player.play(
            policy or self.policy, episodes, seed, steps=steps, longest=longest, watch=report
        )

    def _look_around(self) -> None:
        """With no training to go by, a few episodes show how long they are, and where the policy goes."""
        rollouts: list[Rollout] = []
        played = self._play(
            "looking at the policy",
            FIRST_EPISODES,
            stream(self.experiment.seed, "repair", ROUNDS),
            rollouts.append,
        )
        lengths = np.array([episode.length for episode in played.episodes])
        self.allowance = Allowance.after(History(lengths, env_steps=UNTRAINED_STEPS))
        self.few, self.experience = min(self.allowance.episodes, FIRST_LOOK), UNTRAINED_STEPS
        for rollout in rollouts:
            self.enforcer.observe(rollout.observations, rollout.kept, self.rng)

    def _compare_with_origin(self, weights: Weights) -> dict[str, Any]:
        """Both play the same seeds, the original without the guard. The states are the original's."""
        origin, rollouts, seed = (
            deepcopy(self.policy),
            list[Rollout](),
            stream(self.experiment.seed, "judging", 99),
        )
        origin.load_weights(weights)
        origin.guarded = False
        before, after = (
            self._play("comparing", self.few, seed, rollouts.append, origin),
            self._play("comparing", self.few, seed),
        )
        steps = Rollout.join(rollouts)
        returns = {
            "episodes": len(after.episodes),
            "return_before": before.returns.mean(),
            "return_after": after.returns.mean(),
        }
        return returns | change_from(origin, self.policy, steps.observations, steps.masks)

    def _trial(self, episodes: int, number: int) -> Played:
        """On seeds that the judging will not use. What it shows of how large a cost can be is kept."""
        played = self._play("selecting", episodes, stream(self.experiment.seed, "selection", number))
        self.history = self.history.including(played, [limit.name for limit in self.problem.limits])
        return played

    def _chance(self, played: Played) -> float:
        judged = self.settings.judge_episodes or self.allowance.looks(FIRST_LOOK)[-1]
        return log_chance(self.problem, played, self.history, judged)

    def _select(self, shortlist: dict[str, Weights]) -> None:
        """An average of weights that meet the points need not meet them, so each is admitted first."""
        usable, margin = {"last": shortlist.pop("last")}, self.policy.point_margins().min(initial=0)
        for name, weights in shortlist.items():
            self.policy.load_weights(weights)
            if self.enforcer.admit(margin):
                usable[name] = self.policy.weights()

        def play(name: str, episodes: int, number: int) -> Played:
            self.policy.load_weights(usable[name])
            return self._trial(episodes, 1 + number)

        first = self.history.returns[:FIRST_EPISODES]
        self.name = select(
            list(usable), play, self._chance, self.allowance.to_select, first.mean() if len(first) else np.inf
        )
        self.policy.load_weights(usable[self.name])

    def _teach(self) -> dict[str, Proof]:
        """Distil and repair, and remark on what that costs. Returns the regions' proofs."""
        if not (self.problem.conditions and self.enforcer.repairs):
            return {}
        policy, trained = self.policy, self.policy.weights()
        self.finisher("begin", memory=self.enforcer.memory.state(), beyond=policy.beyond)
        before = after = self._trial(self.few, 0)
        if self.enforcer.distils and self._distil():
            after = self._trial(self.few, 0)
            cost, noise = _loss(before, after)
            missed = [shortfall(self.problem.limits, played.costs.mean(0)) for played in (before, after)]
            riskier = missed[1] > missed[0] or self._chance(after) < self._chance(before) + LESS_LIKELY
            if policy.guarded and (cost - noise > TOO_MUCH or riskier):
                price = "put a budget at risk" if riskier else f"cost {cost:.0%} of the return"
                self.remarks.append(
                    f"Teaching the network its rules would {price}, so they are left to the guard."
                )
                policy.load_weights(trained)
                after = before
            else:
                self.name += ", distilled"
        taught, proofs = policy.weights(), self._repair()
        if any((taught[name] != weights).any() for name, weights in policy.weights().items()):
            after = self._trial(self.few, 0)
        if (cost := _loss(before, after)[0]) > NOTABLE:
            returns = (
                f"{after.returns.mean():.4g} against {before.returns.mean():.4g} on {self.few:,} episodes"
            )
            self.remarks.append(
                f"Teaching the network to obey by itself cost {cost:.0%} of the return ({returns})."
            )
        return proofs

    def _distil(self) -> bool:
        """Whether it has changed the policy."""
        trained = self.policy.weights()
        if not self.finisher("start_distilling", weights=trained, env_steps=self.experience):
            return False
        for number in range(ROUNDS):
            taught = self.finisher("distil", explored=self._explore(number) if number else None)
            self.policy.load_weights(taught or trained)
            if not taught:
                return False
        return True

    def _explore(self, number: int) -> np.ndarray:
        """The states of a few episodes."""
        rollouts: list[Rollout] = []
        seed = stream(self.experiment.seed, "repair", number)
        self._play("teaching the network its rules", -(-self.few // ROUNDS), seed, rollouts.append)
        return np.concatenate([rollout.observations for rollout in rollouts])

    def _repair(self) -> dict[str, Proof]:
        """A repair that broke a point is undone, and its proofs with it."""
        if not any(condition.box for condition in self.problem.conditions):
            return {}
        self.say("proving the regions")
        before, least = (
            self.policy.weights(),
            self.policy.point_margins().min(initial=-self.enforcer.tolerance),
        )
        repaired, proofs = self.finisher("repair", weights=before)
        self.policy.load_weights(repaired)
        if (self.policy.point_margins() >= least).all():
            return proofs
        self.policy.load_weights(before)
        return {}

    def _judge(self, compliance: Compliance) -> tuple[Played | None, list[Verdict]]:
        """On fresh episodes: the network has been fitted to the states of training."""
        if not (self.problem.limits or self.problem.conditions or self.problem.counted):
            return None, []
        looks = [self.settings.judge_episodes or self.few] if self.problem.limits else [self.few]
        if self.problem.limits and not self.settings.judge_episodes:
            first = int(np.clip(MIN_STEPS / self.allowance.length, FIRST_LOOK, 10 * FIRST_LOOK))
            looks = self.allowance.looks(min(first, self.allowance.episodes))

        def play(episodes: int, look: int) -> Played:
            return self._play(
                "judging", episodes, stream(self.experiment.seed, "judging", look), compliance.watch
            )

        played, verdicts = judge(self.problem, play, looks, self.history)
        self.history = self.history.including(played, [limit.name for limit in self.problem.limits])
        return played, verdicts

    def _compare_with_chance(self, returns: np.ndarray) -> None:
        """Standing still meets most budgets. The first episodes come close to a random policy's, and are free."""
        if len(returns) < 2 or _is_above(returns, self.history.returns[:FIRST_EPISODES]):
            return
        random = build_policy(self.problem, self.settings, self.experiment.seed)
        random.network.encoder.load_state_dict(self.policy.network.encoder.state_dict())
        if not enforcer_for(random, self.settings).admit(-1):
            return
        seed, told = stream(self.experiment.seed, "selection", 0), bool(self.problem.constraints)
        chance = self._play("comparing", min(self.few, FIRST_EPISODES), seed, policy=random)
        if not _is_above(returns, chance.returns):
            over = shortfall(self.problem.limits, chance.costs.mean(0)) > 0
            self.remarks.append(
                f"Its return, {returns.mean():.4g}, is not shown to be above that of a random policy"
                f"{' under the same constraints' * told}, {chance.returns.mean():.4g}"
                f"{', which is outside the budgets' * over}."
            )


def _loss(before: Played, after: Played) -> tuple[float, float]:
    """The share of the return that was lost, and the standard error of that."""
    size = abs(before.returns.mean()) or 1.0
    return float(before.returns.mean() - after.returns.mean()) / size, _error(
        before.returns, after.returns
    ) / size


def _error(first: np.ndarray, second: np.ndarray) -> float:
    return sqrt(first.var() / len(first) + second.var() / len(second))


def _is_above(returns: np.ndarray, others: np.ndarray) -> bool:
    return len(others) > 0 and returns.mean() - others.mean() > 2 * _error(returns, others)
