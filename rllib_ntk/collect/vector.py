"""A collector for a vector environment, which it steps whole."""

from collections.abc import Iterator
from time import monotonic
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from rllib_ntk.collect.collector import Actor, Collector, Copies, Request, Trace
from rllib_ntk.collect.envpool import is_pool, reseeded
from rllib_ntk.collect.rollout import Rollout
from rllib_ntk.collect.single import MAX_WAIT
from rllib_ntk.constraints.costs import Steps
from rllib_ntk.constraints.info import row_of
from rllib_ntk.constraints.problem import Problem
from rllib_ntk.envs.importing import describe
from rllib_ntk.envs.making import is_vector
from rllib_ntk.errors import EnvironmentFault


class VectorCollector(Collector):
    """Its episodes have no seeds of their own, so those that are under way do not survive a checkpoint.

    A copy is `due` while its next step only resets it. To play whole episodes, each copy gets a `quota` of them:
    taking the first to end would favour short ones. Past its quota it still acts, and is not recorded.
    """

    def __init__(
        self, envs: Copies, count: int, problem: Problem, policy: Actor, seed: np.random.SeedSequence
    ) -> None:
        self.env, self.layout = envs[0], problem.observations.raw
        super().__init__(envs, self.env.num_envs, problem, policy, seed)
        if is_pool(self.env):
            self.env = reseeded(self.env, self._seed())
        self.mode = AutoresetMode(
            getattr(self.env, "metadata", {}).get("autoreset_mode", AutoresetMode.NEXT_STEP)
        )
        self.copies, self.started = np.arange(self.count), False
        self.timesteps, self.quota = np.zeros(self.count, int), np.zeros(self.count)

    @staticmethod
    def takes(env: Any) -> bool:
        return is_vector(env)

    def start_states(self, count: int) -> np.ndarray:
        self._reset()
        self.started = False
        return self.problem.observations.flatten_batch(self.observations[:count])

    def sample(self, request: Request) -> Rollout:
        trace, deadline = Trace(), monotonic() + request.seconds
        while trace.size < (request.steps or 1) and not (trace.size and monotonic() > deadline):
            if not self.started or request.episodes:
                self._reset(self.count if request.episodes else np.inf)
            for _ in range(MAX_WAIT if request.episodes else 1):
                if self.quota.any():
                    self._tick(trace, None, request.correlation)
        return self.assemble(trace)

    def play(
        self, episodes: int, steps: float, longest: int, chunk: int, guard: bool | None
    ) -> Iterator[Rollout]:
        self._reset(episodes)
        trace, taken = Trace(), 0
        while self.quota.any() and taken < 2 * steps and self.timesteps[self.quota > 0].max() < longest:
            before = trace.size
            self._tick(trace, guard, 0.0)
            if (taken := taken + trace.size - before) >= steps:
                self.quota = np.minimum(self.quota, self.timesteps > 0)
            if trace.size >= chunk:
                yield self.assemble(trace)
                trace = Trace()
        if trace.size:
            yield self.assemble(trace)

    def running(self) -> dict[int, int]:
        return {
            copy: int(self.timesteps[copy])
            for copy in np.flatnonzero(self.quota * (self.timesteps > 0) > 0).tolist()
        }

    def state(self) -> dict[str, Any]:
        return {"rng": self.rng.bit_generator.state, "finished": self.finished}

    def load_state(self, state: dict[str, Any]) -> None:
        self.rng.bit_generator.state, self.finished, self.started = state["rng"], state["finished"], False

    def _seed(self) -> int:
        return int(self.rng.integers(2**31 - self.count))

    def _reset(self, episodes: float = np.inf) -> None:
        observations, info = self._call(self.env.reset, seed=None if is_pool(self.env) else self._seed())
        self.timesteps[:], self.due, self.started = 0, np.zeros(self.count, bool), True
        self.quota = np.minimum(np.ceil((episodes - self.copies) / self.count), 2.0**62).clip(min=0)
        self.applied = np.tile(
            self.problem.actions.rounded(self.problem.actions.centre[None]), (self.count, 1)
        )
        self._see(self._flat(observations), info)

    def _see(self, observations: np.ndarray, info: Any) -> None:
        self.observations, self.info, self.masks = observations, info, np.zeros((self.count, 0), bool)
        if self.problem.mask and self.problem.mask.given:
            self.masks = self.problem.mask.read(self.env, info, self.count)

    def _tick(self, trace: Trace, guard: bool | None, correlation: float) -> None:
        acting, recorded = np.flatnonzero(~self.due), np.flatnonzero(~self.due & (self.quota > 0))
        self.memory[self.timesteps == 0] = self.problem.observations.first_memory
        self._check(self.observations[acting])
        for rows, into in (
            (recorded, trace),
            (np.setdiff1d(acting, recorded, True) if len(recorded) < len(acting) else (), Trace()),
        ):
            if len(rows):
                self.applied[rows] = self.decide(
                    rows, self.observations[rows], self.masks[rows], into, guard, correlation
                )
        if any(limit.once for limit in self.problem.limits):
            for place in np.flatnonzero(self.timesteps[recorded] == 0).tolist():
                first = self.observations[recorded[place]], row_of(self.info, int(recorded[place]))
                trace.outside[trace.size + place] = self.problem.costs.at_start(*first)
        result = self._call(self.env.step, self.problem.actions.root.batch(self.applied))
        observations, rewards, terminated, truncated, info = self._unpacked(result)
        over = (terminated | truncated) & ~self.due
        self._see(observations, info)
        if len(recorded):
            self._record(trace, recorded, rewards[recorded], terminated[recorded], truncated[recorded])
        self.timesteps = np.where(over | self.due, 0, self.timesteps + 1)
        self.quota -= over & (self.quota > 0)
        self.due = over & (self.mode is AutoresetMode.NEXT_STEP)
        if self.mode is AutoresetMode.DISABLED and over.any():
            fresh, info = self._call(self.env.reset, options={"reset_mask": over})
            masks = self.masks
            self._see(np.where(over[:, None], self._flat(fresh), observations), info)
            self.masks = np.where(over[:, None], self.masks, masks)

    def _record(self, trace: Trace, rows: np.ndarray, rewards: Any, terminated: Any, truncated: Any) -> None:
        """In the same-step mode, what an episode ended with is kept apart from what the next one begins with."""
        over, reached, masks, final = (
            terminated | truncated,
            self.observations[rows],
            self.masks[rows],
            self.info,
        )
        if self.mode is AutoresetMode.SAME_STEP and over.any():
            if "final_obs" not in self.info:
                raise self._fault("resets in the same step, and gave no info['final_obs']")
            reached[over] = [self.layout.stored(each) for each in self.info["final_obs"][rows[over]]]
            masks[over], final = True, self.info.get("final_info", {})
        reached = self.settled(reached, trace, terminated)
        self._check(reached)
        readings = np.zeros((len(rows), self.problem.costs.width))
        for part, info in ((~over, self.info), (over, final)) if self.problem.limits else ():
            if part.any():
                steps = Steps(
                    reached[part], self.applied[rows[part]], rewards[part], terminated[part], None, None
                )
                readings[part] = self.problem.costs.read_batch(steps, info, rows[part], self.info_seen)
        for place in np.flatnonzero(over).tolist() if "outcome" in final else ():
            outcome = row_of(
                {key: final[key] for key in ("outcome", "_outcome") if key in final}, rows[place]
            )
            trace.endings[trace.size + place] = str(outcome["outcome"]) if outcome else None, None
        trace.reached.append((self.with_memory(rows, reached), masks))
        trace.scalars.append(np.column_stack([rows, self.timesteps[rows], rewards, terminated, truncated]))
        trace.readings.append(readings)
        trace.size, self.finished = trace.size + len(rows), self.finished + int(over.sum())

    def _unpacked(self, result: Any) -> tuple[Any, ...]:
        try:
            observations, rewards, terminated, truncated, info = result
            rewards = np.array(rewards, np.float64).reshape(self.count)
            flags = (np.array(each, bool).reshape(self.count) for each in (terminated, truncated))
            found = self._flat(observations), rewards, *flags, info or {}
        except (TypeError, ValueError) as error:
            raise self._fault(
                f"must give 5 batches from step: observations, rewards, terminated, truncated, info ({error})"
            ) from None
        if not np.isfinite(rewards).all():
            raise self._fault(f"gave a reward of {rewards[~np.isfinite(rewards)][0]}")
        return found

    def _flat(self, observations: Any) -> np.ndarray:
        try:
            return self.layout.root.rows(observations).astype(self.layout.storage).reshape(self.count, -1)
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise self._fault(f"gave observations that do not fit its space: {error}") from None

    def _check(self, rows: np.ndarray) -> None:
        if (bad := self.layout.invalid(rows)).any():
            row, i = np.argwhere(bad)[0].tolist()
            found = f"{self.layout.names[i]} = {rows[row, i]:g}"
            raise self._fault(f"gave an observation with {found}, which must be {self.layout.allowed(i)}")

    def _call(self, method: Any, *arguments: Any, **keys: Any) -> Any:
        try:
            return method(*arguments, **keys)
        except (Exception, SystemExit) as error:
            raise self._fault(f"raised {describe(error)}") from error

    def _fault(self, what: str) -> EnvironmentFault:
        self.started = False
        return EnvironmentFault(f"after {self.finished:,} episodes: the vector environment {what}.")
