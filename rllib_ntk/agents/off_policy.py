"""An off-policy actor-critic for continuous and discrete actions, in the family of TD3 (Fujimoto et al., 2018)."""

import math
from copy import deepcopy
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from rllib_ntk.agents.action_values import ActionValues, chosen
from rllib_ntk.agents.agent import Agent, early_correlation, seeded
from rllib_ntk.agents.centring import Centring
from rllib_ntk.agents.lagrangian import LONGEST_WAIT, Lagrangian
from rllib_ntk.agents.replay import Replay, Transitions
from rllib_ntk.collect.collector import Request
from rllib_ntk.collect.rollout import Rollout
from rllib_ntk.core.optimiser import Optimiser
from rllib_ntk.core.returns import explained_variance
from rllib_ntk.core.weights import arrays_of, load_arrays, trainable
from rllib_ntk.enforce.enforcer import Enforcer
from rllib_ntk.policy.encoder import Layer
from rllib_ntk.policy.network import Network
from rllib_ntk.transfers import download

FIRST_BATCH, BATCHES, GROWTH = 256, (64, 256), 1 / 100  # steps; the last is a share of the steps so far
MOST_REUSE, LEAST_REUSE = 2.0, 0.5  # gradient steps for each step
REUSE_STEPS = 5000  # after which they begin to fall
FIRST_STD, LAST_STD, STD_STEPS = 0.6, 0.1, 2000
FIRST_TEMPERATURE, LAST_TEMPERATURE, TEMPERATURE_STEPS = 0.3, 0.005, 8000  # in deviations of the advantage
COOLING_STEPS = 30_000  # after which it falls faster
FIRST_WITH_PRIOR = 1.0  # a warm softmax then falls back on knowledge, and not on chance
KEPT = 0.9  # of the logits, in their own target: they average the critics' noise, and not its winners
LEAST_KEPT = -6.0  # in log-probability. A rarer choice would get no gradient, however good it had become.
DOUBT_STEPS = (
    10_000,
    20_000,
)  # with only choices to make, pessimism sets in between these, or few would be tried
LOOKAHEAD, ACTOR_EVERY = 3, 2
ONE_STEP_ROUND = 32  # gradient steps: a reward travels back only one step in each such round
ROUND_STEPS, ROUND_NUMBERS = 128, 50_000_000  # the most gradient steps, and inputs, that share their targets
HUBER, PROBE = 3.0, 1024  # the latter are the rows on which the advantages' sizes are measured


class Batch(NamedTuple):
    """A round's minibatches, [steps, minibatch, ...], where the networks are."""

    inputs: Tensor
    ordered: Tensor
    options: Tensor
    targets: Tensor
    at_stake: Tensor


class Guides(NamedTuple):
    """What the actor's loss needs at each state, besides the critics."""

    noise: Tensor
    allowed: Tensor
    prior: Tensor


class OffPolicy(Agent):
    """Each round fixes multi-step targets, with next actions drawn through the guard, and then descends.

        y = Σ γᵏ r + γⁿ Q(s′, a′), with the lesser of two critics for the reward
        critics: Huber(Q(s, a) − y)
        actor:   −Q_λ(s, μ(s) + noise) for ordered parts
                 cross-entropy to softmax(Q_λ / T + prior) for categorical ones

    Q_λ is the reward's Q less the multipliers times the costs'. Noise and T fall with the steps. The prior is
    the network as it first met the points: young critics would otherwise erase what those taught of other states.
    """

    defaults: ClassVar[dict[str, Any]] = {
        "hidden": [128, 128],
        "critic_hidden": [128, 128],
        "lr": 1e-3,
        "critic_lr": 1e-3,
        "minibatch": 128,
    }
    replays = True

    def __init__(self, enforcer: Enforcer, lagrangian: Lagrangian, rng: np.random.Generator) -> None:
        super().__init__(enforcer, lagrangian, rng)
        problem, encoder = self.policy.problem, self.policy.network.encoder
        self.actions, self.size = problem.actions, self.settings.minibatch or 1
        with seeded(rng):
            widths = encoder.size + self.actions.ordered, self.settings.critic_hidden or []
            self.critics = ActionValues(
                *widths, self.actions.options, 1 + len(problem.limits), encoder.images
            )
        weights = trainable(self.critics.to(self.policy.device))
        self.critic_optimiser = Optimiser(weights, "adam", self.settings.critic_lr or 0, clips=False)
        self.optimiser.max_norm = self.settings.grad_clip
        self.replay, self.centring = Replay(self.settings.replay_steps), Centring(problem)
        self.prior: Network | None = None
        self.waited = 0  # steps, before the first reward

    def start(self) -> None:
        if self.actions.options and len(self.policy.problem.points):
            self.prior = deepcopy(self.policy.network)

    @classmethod
    def request(cls, batch_steps: int | None, env_steps: int, envs: int) -> Request:
        steps = int(np.clip(GROWTH * env_steps, *BATCHES)) if env_steps else FIRST_BATCH
        return Request(batch_steps or max(steps, 4 * LOOKAHEAD * envs), None, early_correlation(env_steps))

    def remember(self, rollout: Rollout) -> None:
        """Sums go on past a time limit, since the critics do not see the time."""
        limits = self.policy.problem.limits
        allowances = [limit.limit * (limit.over == "mean") for limit in limits]
        gammas = np.minimum(self.settings.gamma, [1, *(limit.gamma for limit in limits)])
        exits = (rollout.costs != 0) & np.array([limit.once for limit in limits], bool)
        goes_on = ~rollout.terminated[:, None] & np.column_stack([np.ones(len(rollout), bool), ~exits])
        self.replay.add(
            rollout, np.column_stack([rollout.rewards, rollout.costs - allowances]), gammas * goes_on
        )

    @property
    def _age(self) -> int:
        """The steps by which exploration is scheduled. They count from the first reward."""
        return max(1, self.lagrangian.env_steps + self.settings.head_start - self.waited)

    def update(self, rollout: Rollout) -> dict[str, float]:
        if (
            self.waited + len(rollout) == self.lagrangian.env_steps < LONGEST_WAIT
            and not rollout.rewards.any()
        ):
            self.waited += len(rollout)
        so_far, centre = self._age, self.centring.after(rollout)
        self.policy.head.set_deviation(max(LAST_STD, FIRST_STD * min(1, STD_STEPS / so_far)))
        first = FIRST_WITH_PRIOR if self.prior else FIRST_TEMPERATURE
        temperature = max(
            LAST_TEMPERATURE, first / (1 + so_far / TEMPERATURE_STEPS) * min(1, COOLING_STEPS / so_far)
        )
        reuse = self.settings.replay_ratio or np.clip(
            MOST_REUSE * math.sqrt(REUSE_STEPS / (so_far + self.waited)), LEAST_REUSE, MOST_REUSE
        )
        steps = max(ACTOR_EVERY, round(reuse * len(rollout)))
        room = ROUND_NUMBERS // (self.size * (self.policy.network.encoder.size + self.actions.options))
        # A sum along old steps follows the old policy. That is close to the present one in a Box, but not in a choice.
        lookahead, longest = (1, ONE_STEP_ROUND) if self.actions.options else (LOOKAHEAD, ROUND_STEPS)
        rounds = -(-steps // int(np.clip(room, 1, longest)))
        for _ in range(rounds):
            drawn = self.replay.draw(steps // rounds * self.size, lookahead, centre, self.rng)
            measured = self._round(drawn, temperature, len(rollout))
        (critic_loss, policy_loss), fit = download(*measured)
        return {
            "critic_loss": float(critic_loss),
            "policy_loss": float(policy_loss),
            "explained_variance": explained_variance(*fit),
        }

    def _round(self, drawn: Transitions, temperature: float, fresh: int) -> tuple[Tensor, Tensor]:
        """Returns the last minibatch's two losses; and its predictions for the reward, over their targets."""
        policy, tensor, mine = self.policy, self.policy.tensor, self.group.shard(self.size)
        inputs = policy.network.encoder(tensor(drawn.states))
        targets = self.critics.standardise(self._targets(drawn)).float()
        ordered, options = map(tensor, self.actions.split(drawn.actions))
        whole = Batch(inputs, ordered.float(), options, targets, tensor(drawn.at_stake) / self.size)
        batch = Batch(*(each.unflatten(0, (-1, self.size))[:, mine] for each in whole))
        visited = np.arange(len(inputs)).reshape(-1, self.size)[::ACTOR_EVERY].ravel()
        noise, allowed = self._exploration(drawn.states[visited], drawn.masks[visited])
        weights = self._weights(whole)
        guides = Guides(noise, allowed, self._prior_logits(drawn.states[visited]))
        turns = map(Guides, *(each.unflatten(0, (-1, self.size))[:, mine] for each in guides), strict=True)
        taught = tensor(
            self.rng.integers(fresh, size=(len(batch.inputs), self.size))
        )  # rows of the last rollout
        for step, (inputs, ordered, options, targets, at_stake) in enumerate(zip(*batch, strict=True)):
            values = self.critics.forward(torch.cat([inputs.float(), ordered], 1))
            predicted = chosen(values, options)
            critic_loss = (
                at_stake * smooth_l1_loss(predicted, targets.expand(2, -1, -1), reduction="none", beta=HUBER)
            ).sum()
            self.critic_optimiser.step(self.group.sum(self.critic_optimiser.gradient(critic_loss)))
            if step % ACTOR_EVERY == 0:
                outputs, rows = policy.network.mlp(inputs), taught[step]
                loss = self._actor_loss(inputs, outputs, next(turns), weights, temperature, values)
                self.descend(
                    self.optimiser.gradient(loss + self.enforcer.penalty(rows[mine])), rows, self.size
                )
        losses = self.group.sum(torch.stack([critic_loss.detach(), loss.detach().float() / self.size]))
        return losses, torch.stack([predicted[0, :, 0], targets[:, 0]])

    @torch.no_grad()
    def _targets(self, drawn: Transitions) -> Tensor:
        """[n, signals], in the signals' own units."""
        tensor, found = self.policy.tensor, []
        size = 2 * PROBE if self.policy.device.type == "cpu" else len(drawn.next_states)  # for the cache
        for start in range(0, len(drawn.next_states), size):
            states, masks = (each[start : start + size] for each in (drawn.next_states, drawn.next_masks))
            ordered, options = map(
                tensor, self.actions.split(self.policy.draw(states, self.rng, masks).actions)
            )
            inputs = torch.cat([self.policy.network.encoder(tensor(states)).float(), ordered.float()], 1)
            found.append(chosen(self.critics.forward(inputs), options))
        first, second = torch.cat(found, 1)
        values = (first + second) / 2
        pessimism = 1 if self.actions.ordered else float(np.interp(self._age, DOUBT_STEPS, (0, 1)))
        values[:, 0] -= pessimism * (first - second)[:, 0].abs() / 2
        return tensor(drawn.sums) + tensor(drawn.discounts) * (
            values * self.critics.deviation + self.critics.mean
        )

    @torch.no_grad()
    def _exploration(self, states: np.ndarray, masks: np.ndarray) -> tuple[Tensor, Tensor]:
        """How far guarded draws are from the network's means [n, ordered], and the options [n, options] left open."""
        policy, count, cells = self.policy, self.actions.ordered, self.policy.problem.cells
        active = policy.guard.at(states, policy.problem.fired(states), masks, policy.guarded)
        if active is None or not count:
            noise = (
                policy.tensor(self.rng.standard_normal((len(states), count), np.float32))
                * policy.head.deviation()
            )
        else:
            ordered, _ = self.actions.split(policy.draw(states, self.rng, masks).actions)
            noise = policy.tensor(ordered).float() - policy.outputs(states)[:, :count]
        if active is None:
            return noise, noise.new_ones((len(states), self.actions.options), dtype=torch.bool)
        return noise, policy.tensor(cells.open_options(cells.joined(active.allowed)))

    @torch.no_grad()
    def _prior_logits(self, states: np.ndarray) -> Tensor:
        if self.prior is None:
            return torch.zeros(len(states), 1, device=self.policy.device)
        return self.prior(self.policy.tensor(states))[:, self.actions.ordered :].float()

    def _weights(self, batch: Batch) -> Tensor:
        """[signals]: those that sum the critics' outputs to Q_λ, scaled so that its advantages are of size 1."""
        ordered = batch.ordered[:PROBE].clone().requires_grad_()
        values = self.critics.forward(torch.cat([batch.inputs[:PROBE].float(), ordered], 1)).mean(0)
        variances = values.detach().var(1, correction=0).mean(0)
        for signal, total in enumerate(values.mean(1).sum(0) if ordered.shape[1] else ()):
            variances[signal] += (
                torch.autograd.grad(total, ordered, retain_graph=True)[0].square().sum(1).mean()
            )
        variances, deviation = self.group.broadcast(
            torch.stack([variances * self.critics.deviation**2, self.critics.deviation])
        ).numpy(force=True)
        weights = self.lagrangian.weights(variances)
        size = np.sqrt(weights**2 @ self.lagrangian.advantage_variance) or 1
        return self.policy.tensor(weights * deviation / size).float()

    def _actor_loss(
        self,
        inputs: Tensor,
        outputs: Tensor,
        guides: Guides,
        weights: Tensor,
        temperature: float,
        values: Tensor,
    ) -> Tensor:
        """Summed over the rows. `values` are the critics' at the actions that were taken."""
        count, loss, (noise, allowed, prior) = self.actions.ordered, outputs.new_zeros(()), guides
        if count:
            means = outputs[:, :count]
            tried = (means.detach() + noise).float().clamp(-1, 1).requires_grad_()
            values = self.critics.forward(torch.cat([inputs.float(), tried], 1))
            (slope,) = torch.autograd.grad(values.mean((0, 2)).sum(0) @ weights, tried)
            loss = (means.abs() - 1).relu().square().sum() - (slope * means).sum()
        if self.actions.options:
            wanted = (values.detach().mean(0) @ weights / temperature + prior).masked_fill(~allowed, -1e9)
            logits, sizes = (
                outputs[:, count:].masked_fill(~allowed, -1e9),
                self.actions.counts[~self.actions.is_ordered].tolist(),
            )
            for own, target in zip(logits.split(sizes, 1), wanted.split(sizes, 1), strict=True):
                logp = own.log_softmax(1)
                aim = target.to(own.dtype).lerp(logp.detach().clamp(min=LEAST_KEPT), KEPT).softmax(1)
                loss = loss - (aim * logp).sum()
        return loss

    def first_layers(self) -> list[Layer]:
        return [self.critics.first_layer()]

    def state(self) -> dict[str, Any]:
        own = {"critics": arrays_of(self.critics), "critic_optimiser": self.critic_optimiser.state()}
        if self.prior:
            own["prior"] = arrays_of(self.prior)
        return super().state() | own | self.centring.state() | {"waited": self.waited}

    def load_state(self, state: dict[str, Any]) -> None:
        """The replay is emptied. Its rollouts are stored apart, and come back through `remember`."""
        super().load_state(state)
        load_arrays(self.critics, state["critics"])
        self.critic_optimiser.load_state(state["critic_optimiser"])
        self.centring.load_state(state)
        self.waited = state.get("waited", 0)
        self.prior = deepcopy(self.policy.network) if "prior" in state else None
        if self.prior:
            load_arrays(self.prior, state["prior"])
        self.replay = Replay(self.settings.replay_steps)
