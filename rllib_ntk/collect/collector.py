"""What every collector does, and the accounts that all of them keep alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from rllib_ntk.collect.rollout import Episode, Rollout
from rllib_ntk.constraints.costs import Steps
from rllib_ntk.constraints.problem import Problem
from rllib_ntk.errors import InputError
from rllib_ntk.policy.deciding import Decision
from rllib_ntk.policy.guard import Guard


class Actor(Protocol):
    """What is needed of a `Policy`, so that one without a network can be sampled without torch."""

    @property
    def head(self) -> Any:
        """Has `noise_size`."""

    @property
    def guard(self) -> Guard: ...

    def decide(
        self, flat: np.ndarray, rng: np.random.Generator, guard: bool | None, noise: Any, masks: Any
    ) -> Decision:
        """As `Policy.decide`."""


class Copies:
    """Copies of an environment, made when first asked for. `make` gets the copy's number."""

    def __init__(self, make: Callable[[int], Any]) -> None:
        self._make, self._made = make, [make(0)]

    def __getitem__(self, number: int) -> Any:
        while number >= len(self._made):
            try:
                self._made.append(self._make(len(self._made)))
            except InputError as error:
                advice = (
                    "One copy was made. If there can be no more, write `resources: {envs_per_runner: 1}`."
                )
                raise InputError(f"{error} {advice}") from error
        return self._made[number]

    def close(self) -> None:
        while self._made:
            self._made.pop().close()


class Request(NamedTuple):
    """Exactly `steps` steps; or `episodes` whole episodes, and more until there are `steps` steps."""

    steps: int | None = None
    episodes: int | None = None
    correlation: float = 0.0  # of a continuous action's noise, from one step to the next
    seconds: float = np.inf  # after which fewer steps will do


class Trace:
    """Steps in the order in which they were taken. Each list gains an entry, of some rows, at every tick."""

    def __init__(self) -> None:
        self.size = 0
        self.decisions: list[tuple[np.ndarray, ...]] = []  # as `Collector.decide` records them
        self.reached: list[tuple[np.ndarray, np.ndarray]] = []  # observations, and their masks
        self.scalars: list[Any] = []  # rows of (copy, timestep, reward, terminated, truncated)
        self.readings: list[Any] = []  # rows as `Costs.read` gives them
        self.outside: dict[int, np.ndarray] = {}  # by first step: the `stay_in` sets that it began outside
        self.endings: dict[int, tuple[str | None, int | None]] = {}  # by last step: the outcome and the seed


class Collector(ABC):
    """Runs a policy on `count` copies of an environment, with one pass of the network for all of them.

    It is unbiased across episode lengths: an episode that is started is never thrown away. A rollout of steps cuts
    the episodes that are under way, and the next rollout goes on with them.
    """

    def __init__(
        self, envs: Copies, count: int, problem: Problem, policy: Actor, seed: np.random.SeedSequence
    ) -> None:
        self.problem, self.policy, self.count, self.rng = problem, policy, count, np.random.default_rng(seed)
        self.finished = 0  # episodes
        self.info_seen: set[str] = set()
        self.totals = np.zeros((count, 1 + len(problem.limits)))  # return and costs, to the last rollout
        self.memory = np.tile(problem.observations.first_memory, (count, 1))  # the constraints'
        self.cost_memory = np.tile(
            problem.costs.monitors.first, (count, 1)
        )  # the budgets', to the last rollout
        self.noise = self.rng.standard_normal((count, policy.head.noise_size))

    @staticmethod
    @abstractmethod
    def takes(env: Any) -> bool:
        """Whether it can step such an environment."""

    @abstractmethod
    def start_states(self, count: int) -> np.ndarray:
        """[count, features]: the first observations of episodes that are then not played."""

    @abstractmethod
    def sample(self, request: Request) -> Rollout:
        """For training."""

    @abstractmethod
    def play(
        self, episodes: int, steps: float, longest: int, chunk: int, guard: bool | None
    ) -> Iterator[Rollout]:
        """Whole episodes, in rollouts of about `chunk` steps. Their seeds do not depend on the policy.

        None is started after `steps` steps, or once one has been left running: at `longest` steps of its own,
        or at twice `steps` in all.
        """

    @abstractmethod
    def running(self) -> dict[int, int]:
        """The copies whose episode is under way, with its length so far."""

    @abstractmethod
    def state(self) -> dict[str, Any]:
        """Plain values and arrays, from which `load_state` goes on."""

    @abstractmethod
    def load_state(self, state: dict[str, Any]) -> None: ...

    def with_memory(self, copies: Any, observations: np.ndarray) -> np.ndarray:
        """The features of some `copies`: their flat observations, then what the constraints remember."""
        return np.concatenate([observations, self.memory[copies]], 1) if self.memory.size else observations

    def decide(
        self,
        copies: Any,
        observations: np.ndarray,
        masks: np.ndarray,
        trace: Trace,
        guard: bool | None,
        correlation: float,
    ) -> np.ndarray:
        """The actions [n, parts] for some `copies`, whose memory then moves on to the next step."""
        observations = self.with_memory(copies, observations)
        noise = None
        if correlation and self.noise.size:
            fresh = self.rng.standard_normal((len(observations), self.noise.shape[1]))
            noise = self.noise[copies] = (
                correlation * self.noise[copies] + np.sqrt(1 - correlation**2) * fresh
            )
        draw, applied, fired, acted = self.policy.decide(observations, self.rng, guard, noise, masks)
        trace.decisions.append((observations, masks, *draw, applied, fired, acted))
        if self.memory.size:
            self.memory[copies] = self.problem.remembered(observations, applied)
        return applied

    def settled(self, reached: np.ndarray, trace: Trace, terminated: Any) -> np.ndarray:
        """Nothing is chosen after termination, so a number that is not finite there keeps its value from before.

        One that a cost reads is left, to be refused: it might be the very thing that the budget is about.
        """
        if not np.any(terminated) or (finite := np.isfinite(reached)).all():
            return reached
        finite[:, self.problem.costs.features] = True
        return np.where(
            ~finite & np.array(terminated)[:, None], trace.decisions[-1][0][:, : reached.shape[1]], reached
        ).astype(reached.dtype)

    def assemble(self, trace: Trace) -> Rollout:
        """Compute the costs, sort the steps into segments, and add those to their episodes."""
        observations, masks, actions, cells, logp, applied, fired, acted = map(
            np.concatenate, zip(*trace.decisions, strict=True)
        )
        copies, timesteps, rewards, terminated, truncated = np.concatenate(trace.scalars, dtype=np.float64).T
        reached, reached_masks = map(np.concatenate, zip(*trace.reached, strict=True))
        terminated, truncated, trace.decisions, trace.reached = (
            terminated > 0,
            truncated > 0,
            [],
            [],
        )  # frames are large
        steps = Steps(reached, applied, rewards, terminated, truncated, np.concatenate(trace.readings))
        if self.cost_memory.size:
            steps = steps._replace(memory=self._cost_memory(trace, observations, steps))
        costs = self.problem.costs(steps)
        kept, broken = self.policy.guard.audit(observations, fired, masks, cells, applied)
        for row, outside in trace.outside.items():
            costs[row, outside] = 1
        order = np.argsort(copies, kind="stable")
        last = (terminated | truncated)[order] | (np.diff(copies[order], append=-1) != 0)
        rollout = Rollout(
            observations=observations[order],
            actions=actions[order],
            cells=cells[order],
            logp=logp[order],
            rewards=rewards[order],
            costs=costs[order],
            settled=np.zeros(costs.shape, bool),
            timesteps=timesteps[order].astype(int),
            terminated=terminated[order],
            truncated=truncated[order],
            last=last,
            reached=reached[order[last]],
            measured=np.zeros((last.sum(), costs.shape[1])),
            fired=fired[order],
            kept=kept[order],
            acted=acted[order],
            broken=broken[order],
            masks=masks[order],
            reached_masks=reached_masks[order[last]],
            info_seen=sorted(self.info_seen),
        )
        self._tally(rollout, order[last], copies[order[last]].astype(int), trace.endings)
        return rollout

    def _cost_memory(self, trace: Trace, observations: np.ndarray, steps: Steps) -> np.ndarray:
        """[n, monitors]: what the budgets remember on each step, tick by tick."""
        costs, found, end = self.problem.costs, [], 0
        for scalars in trace.scalars:
            copies, timesteps = np.array(scalars)[:, :2].astype(int).T
            rows = slice(end, end := end + len(copies))
            held = np.where(timesteps[:, None] > 0, self.cost_memory[copies], costs.monitors.first)
            read, self.cost_memory[copies] = costs.remember(
                held, observations[rows], Steps(*(each[rows] for each in steps[:-1]))
            )
            found.append(read)
        return np.concatenate(found)

    def episode(self, copy: int, length: int) -> Episode:
        """The episode that a copy is in, as far as the last rollout took it."""
        total_reward, *costs = self._measured(self.totals[[copy]], np.array([length]))[0].tolist()
        return Episode(0, total_reward, length, tuple(costs), None)

    def _measured(self, totals: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        means = [False, *(limit.over == "mean" for limit in self.problem.limits)]
        return np.where(means, totals / lengths[:, None], totals)

    def _tally(
        self, rollout: Rollout, steps: np.ndarray, copies: np.ndarray, endings: dict[int, Any]
    ) -> None:
        """`steps` and `copies` say, for each segment, when it ended and where it ran."""
        limits, ends = self.problem.limits, np.flatnonzero(rollout.last)
        starts = np.append(0, ends[:-1] + 1)
        before = self.totals[copies] * (rollout.timesteps[starts] > 0)[:, None]
        for column, limit in enumerate(limits):
            if limit.once:
                exits = rollout.costs[:, column] != 0
                earlier = np.cumsum(exits) - exits
                earlier += np.repeat(before[:, 1 + column].astype(int) - earlier[starts], ends + 1 - starts)
                rollout.settled[:, column], rollout.costs[:, column] = earlier > 0, exits & (earlier == 0)
        discounts = np.array([limit.gamma for limit in limits]) ** rollout.timesteps[:, None]
        totals = before + np.add.reduceat(
            np.column_stack([rollout.rewards, rollout.costs * discounts]), starts
        )
        lengths, over = rollout.timesteps[ends] + 1, (rollout.terminated | rollout.truncated)[ends]
        self.totals[copies[~over]], measured = totals[~over], self._measured(totals, lengths)
        rollout.measured[:] = measured[:, 1:]
        for step, length, values, ended in zip(
            steps.tolist(), lengths.tolist(), measured.tolist(), over, strict=True
        ):
            episode = Episode(
                step + 1, values[0], length, tuple(values[1:]), *endings.get(step, (None, None))
            )
            (rollout.episodes if ended else rollout.unfinished).append(episode)
        rollout.episodes.sort()
