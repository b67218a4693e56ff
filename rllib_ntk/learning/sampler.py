"""Step several environments side by side, with one pass of the policy for all of them."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import gymnasium
import numpy as np

from rllib_ntk.constraints.problem import Problem, Steps
from rllib_ntk.errors import EnvironmentFault
from rllib_ntk.learning.batch import Batch, Episode
from rllib_ntk.learning.lane import Lane

MAX_WAIT = 10_000  # steps that a request for whole episodes waits for one to end


class Actor(Protocol):
    """What is needed of a `Policy`, so that one without a network can be sampled without torch."""

    @property
    def head(self) -> Any:
        """Has `to_env(actions)`."""

    def decide(
        self, flat: np.ndarray, rng: np.random.Generator, guard: bool | None
    ) -> tuple[tuple[np.ndarray, np.ndarray, np.ndarray], np.ndarray, np.ndarray]:
        """(actions, their cells, their log-probabilities), which conditions fired, and where the guard acted."""


class Sampler:
    """Unbiased across episode lengths: an episode that is started is never thrown away.

    A batch of steps cuts the episodes that are under way, and the next batch goes on with them. A batch
    of episodes starts as many as were asked for, and waits for the longest.
    """

    def __init__(
        self, envs: Sequence[gymnasium.Env], problem: Problem, policy: Actor, seed: np.random.SeedSequence
    ) -> None:
        self.problem, self.policy = problem, policy
        self.lanes = [Lane(env, problem) for env in envs]
        self.rng = np.random.default_rng(seed)
        self.finished = 0
        self.info_seen: set[str] = set()

    def start_states(self, count: int) -> np.ndarray:
        """The first observations of episodes that are then not played."""
        lane, states = self.lanes[0], []
        for _ in range(count):
            self._start(lane)
            states.append(lane.observation)
        lane.running = False
        return np.array(states)

    def _start(self, lane: Lane) -> None:
        lane.start(int(self.rng.integers(2**31)), self.finished + 1)

    def sample(
        self, steps: int | None = None, episodes: int | None = None, guard: bool | None = None
    ) -> Batch:
        """Exactly `steps` steps; or `episodes` whole episodes, and more until there are `steps` steps."""
        trace = _Trace()
        if episodes is None:
            assert steps, "ask for steps or episodes"
            while trace.size < steps:
                self._step(range(min(len(self.lanes), steps - trace.size)), trace, guard)
        else:
            running = [index for index, lane in enumerate(self.lanes) if lane.running]
            waited, started = dict.fromkeys(running, 0), len(running)
            while True:
                for index in range(len(self.lanes)):
                    if not self.lanes[index].running and (started < episodes or trace.size < (steps or 0)):
                        waited[index], started = 0, started + 1
                if not waited:
                    break
                self._step(list(waited), trace, guard)
                waited = {i: n + 1 for i, n in waited.items() if self.lanes[i].running and n + 1 < MAX_WAIT}
        return self._batch(trace)

    def play(
        self, episodes: int, steps: float, longest: int, chunk: int, guard: bool | None
    ) -> Iterator[Batch]:
        """Whole episodes, in batches of about `chunk` steps. Their seeds do not depend on the policy.

        None is started after `steps` steps, or once one has been left running: at `longest` steps of its own,
        or at twice `steps` in all. The first plays alone, so an environment without end costs one episode.
        """
        seeds, trace, taken, before = (
            self.rng.integers(2**31, size=episodes).tolist(),
            _Trace(),
            0,
            self.finished,
        )
        while taken < 2 * steps:
            lanes = self.lanes if self.finished > before else self.lanes[:1]
            if taken < steps and not any(lane.running and lane.clock >= longest for lane in lanes):
                for lane in lanes:
                    if seeds and not lane.running:
                        lane.start(seeds.pop(), self.finished + 1)
            active = [index for index, lane in enumerate(lanes) if lane.running and lane.clock < longest]
            if not active:
                break
            self._step(active, trace, guard)
            taken += len(active)
            if trace.size >= chunk:
                yield self._batch(trace)
                trace = _Trace()
        if trace.size:
            yield self._batch(trace)

    def _step(self, indices: Any, trace: "_Trace", guard: bool | None) -> None:
        lanes = [self.lanes[index] for index in indices]
        for lane in lanes:
            if not lane.running:
                self._start(lane)
        observations = np.array([lane.observation for lane in lanes])
        (actions, cells, logp), fired, acted = self.policy.decide(observations, self.rng, guard)
        taken, episode = self.policy.head.to_env(actions), self.finished + 1
        for index, lane, action in zip(
            indices, lanes, taken if taken.ndim > 1 else taken.tolist(), strict=True
        ):
            reward, terminated, truncated, info = lane.step(action, episode)
            if self.problem.limits:
                trace.readings.append(self._read(lane, action, reward, terminated, info))
                if lane.clock == 1:
                    trace.outside[trace.size] = lane.outside
            trace.scalars.append((index, lane.clock - 1, reward, terminated, truncated))
            if not lane.running:
                self.finished += 1
                trace.outcomes[len(trace.scalars) - 1] = str(info["outcome"]) if "outcome" in info else None
        reached = np.array([lane.observation for lane in lanes])
        if self.problem.observations.invalid(reached).any():
            for lane in lanes:
                lane.check(episode)
        trace.arrays.append((observations, actions, cells, logp, fired, acted, reached))

    def _read(self, lane: Lane, *step: Any) -> list[float]:
        action, reward, terminated, info = step
        try:
            return self.problem.costs.read(lane.observation, action, reward, terminated, info, self.info_seen)
        except EnvironmentFault as fault:
            raise EnvironmentFault(f"episode {self.finished + 1}, step {lane.clock}: {fault}") from None

    def _batch(self, trace: "_Trace") -> Batch:
        observations, actions, cells, logp, fired, acted, reached = map(
            np.concatenate, zip(*trace.arrays, strict=True)
        )
        lane, clock, rewards, terminated, truncated = np.array(trace.scalars, np.float64).T
        clock, terminated, truncated = clock.astype(int), terminated > 0, truncated > 0
        taken = self.policy.head.to_env(actions)
        costs = self.problem.costs(Steps(reached, taken, rewards, terminated, truncated, trace.readings))
        for row, outside in trace.outside.items():
            costs[row, outside] = 1
        order = np.argsort(lane, kind="stable")
        last = (terminated | truncated)[order] | (np.diff(lane[order], append=-1) != 0)
        batch = Batch(
            observations=observations[order],
            actions=actions[order],
            cells=cells[order],
            logp=logp[order],
            signals=np.column_stack([rewards, costs])[order],
            settled=np.zeros(costs.shape, bool),
            clock=clock[order],
            terminated=terminated[order],
            truncated=truncated[order],
            last=last,
            reached=reached[order[last]],
            fired=fired[order],
            acted=acted[order],
            measured=np.zeros((last.sum(), costs.shape[1])),
            info_seen=sorted(self.info_seen),
        )
        self._tally(batch, order, lane.astype(int), trace.outcomes)
        return batch

    def _tally(
        self, batch: Batch, order: np.ndarray, lane_of: np.ndarray, outcomes: dict[int, str | None]
    ) -> None:
        """Add each stretch to its episode's totals, and list the episodes."""
        limits, ends = self.problem.limits, np.flatnonzero(batch.last)
        starts = np.append(0, ends[:-1] + 1)
        lanes = [self.lanes[index] for index in lane_of[order[ends]]]
        before = np.array([lane.totals for lane in lanes]) * (batch.clock[starts] > 0)[:, None]
        for column, limit in enumerate(limits, 1):
            if limit.once:
                exits = batch.signals[:, column] != 0
                earlier = np.cumsum(exits) - exits
                earlier += np.repeat(before[:, column].astype(int) - earlier[starts], ends + 1 - starts)
                batch.settled[:, column - 1] = earlier > 0
                batch.signals[:, column] = exits & (earlier == 0)
        discounts = np.array([1.0, *(limit.gamma for limit in limits)]) ** batch.clock[:, None]
        totals = before + np.add.reduceat(batch.signals * discounts, starts)
        lengths = batch.clock[ends] + 1
        measured = np.where(
            [False, *(limit.over == "mean" for limit in limits)], totals / lengths[:, None], totals
        )
        batch.measured[:] = measured[:, 1:]
        for lane, total, step, length, values in zip(
            lanes, totals, order[ends].tolist(), lengths.tolist(), measured.tolist(), strict=True
        ):
            lane.totals = total
            episode = Episode(step + 1, values[0], length, tuple(values[1:]), outcomes.get(step))
            (batch.episodes if step in outcomes else batch.unfinished).append(episode)
        batch.episodes.sort()

    def state(self) -> dict[str, Any]:
        return {
            "rng": self.rng.bit_generator.state,
            "finished": self.finished,
            "lanes": [lane.state() for lane in self.lanes],
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self.rng.bit_generator.state, self.finished = state["rng"], state["finished"]
        for index, lane in enumerate(self.lanes):
            lane.resume(state["lanes"][index] if index < len(state["lanes"]) else None, self.finished + 1)

    def close(self) -> None:
        for lane in self.lanes:
            lane.env.close()


class _Trace:
    """Steps in the order in which they were taken."""

    def __init__(self) -> None:
        self.arrays: list[tuple[np.ndarray, ...]] = []
        self.scalars: list[tuple[int, int, float, bool, bool]] = []
        self.readings: list[list[float]] = []
        self.outside: dict[
            int, np.ndarray
        ] = {}  # for each first step, the `stay_in` sets that it started outside of
        self.outcomes: dict[int, str | None] = {}  # for each step that ended an episode

    @property
    def size(self) -> int:
        return len(self.scalars)
