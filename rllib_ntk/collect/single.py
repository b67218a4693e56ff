"""A collector for ordinary environments, which it steps one after another."""

from collections.abc import Iterator
from time import monotonic
from typing import Any

import gymnasium
import numpy as np

from rllib_ntk.collect.collector import Actor, Collector, Copies, Request, Trace
from rllib_ntk.collect.rollout import Rollout
from rllib_ntk.collect.sub_environment import SubEnvironment
from rllib_ntk.constraints.problem import Problem

MAX_WAIT = 10_000  # steps that a request for whole episodes waits for one to end
LEAST_STEPS = 16  # of a rollout that runs out of time
_BY_COPY = "totals", "noise", "memory", "cost_memory"


class SingleCollector(Collector):
    """Every episode gets a seed of its own."""

    def __init__(
        self, envs: Copies, count: int, problem: Problem, policy: Actor, seed: np.random.SeedSequence
    ) -> None:
        super().__init__(envs, count, problem, policy, seed)
        self.subs = [SubEnvironment(envs[number], problem) for number in range(count)]

    @staticmethod
    def takes(env: Any) -> bool:
        return isinstance(env, gymnasium.Env)

    def start_states(self, count: int) -> np.ndarray:
        sub, states = self.subs[0], []
        for _ in range(count):
            self._start(sub)
            states.append(sub.observation)
        sub.running = False
        return self.problem.observations.flatten_batch(np.array(states))

    def sample(self, request: Request) -> Rollout:
        (steps, episodes, correlation, seconds), trace, began = request, Trace(), monotonic()
        if episodes is None:
            assert steps, "ask for steps or episodes"
            while trace.size < steps and not (trace.size >= LEAST_STEPS and monotonic() > began + seconds):
                self._tick(np.arange(min(self.count, steps - trace.size)), trace, None, correlation)
            return self.assemble(trace)
        waited = dict.fromkeys(self.running(), 0)
        started = len(waited)
        while True:
            for copy, sub in enumerate(self.subs):
                if not sub.running and (started < episodes or trace.size < (steps or 0)):
                    waited[copy], started = 0, started + 1
            if not waited:
                return self.assemble(trace)
            self._tick(list(waited), trace, None, correlation)
            waited = {i: n + 1 for i, n in waited.items() if self.subs[i].running and n + 1 < MAX_WAIT}

    def play(
        self, episodes: int, steps: float, longest: int, chunk: int, guard: bool | None
    ) -> Iterator[Rollout]:
        """The first episode plays alone, so an environment without end costs one episode."""
        seeds, before = self.rng.integers(2**31, size=episodes).tolist(), self.finished
        trace, taken = Trace(), 0
        while taken < 2 * steps:
            subs = self.subs if self.finished > before else self.subs[:1]
            if taken < steps and not any(sub.running and sub.timestep >= longest for sub in subs):
                for sub in subs:
                    if seeds and not sub.running:
                        sub.start(seeds.pop(), self.finished + 1)
            active = [copy for copy, sub in enumerate(subs) if sub.running and sub.timestep < longest]
            if not active:
                break
            self._tick(active, trace, guard, 0.0)
            taken += len(active)
            if trace.size >= chunk:
                yield self.assemble(trace)
                trace = Trace()
        if trace.size:
            yield self.assemble(trace)

    def running(self) -> dict[int, int]:
        return {copy: sub.timestep for copy, sub in enumerate(self.subs) if sub.running}

    def state(self) -> dict[str, Any]:
        return {
            "rng": self.rng.bit_generator.state,
            "finished": self.finished,
            "episodes": [sub.state() for sub in self.subs],
            **{name: getattr(self, name).copy() for name in _BY_COPY},
        }

    def load_state(self, state: dict[str, Any]) -> None:
        self.rng.bit_generator.state, self.finished = state["rng"], state["finished"]
        for name in _BY_COPY:
            for copy, row in enumerate(state[name][: self.count]):
                getattr(self, name)[copy] = row
        for sub, episode in zip(self.subs, [*state["episodes"], *[None] * self.count], strict=False):
            sub.resume(episode, self.finished + 1)

    def _start(self, sub: SubEnvironment) -> None:
        sub.start(int(self.rng.integers(2**31)), self.finished + 1)

    def _tick(self, copies: Any, trace: Trace, guard: bool | None, correlation: float) -> None:
        """One step of each of `copies`."""
        numbers = np.asarray(copies).tolist()
        subs, scalars, readings = [self.subs[copy] for copy in numbers], [], []
        for copy, sub in zip(numbers, subs, strict=True):
            if not sub.running:
                self._start(sub)
            if not sub.timestep:
                self.memory[copy] = self.problem.observations.first_memory
        applied = self.decide(copies, *self._seen(subs), trace, guard, correlation)
        episode = self.finished + 1
        for copy, sub, action in zip(numbers, subs, self.problem.actions.for_env(applied), strict=True):
            reward, terminated, truncated, info = sub.step(action, episode)
            scalars.append((copy, sub.timestep - 1, reward, terminated, truncated))
            if self.problem.limits:
                readings.append(sub.read_costs(action, reward, terminated, info, self.info_seen, episode))
                if sub.timestep == 1:
                    trace.outside[trace.size] = sub.outside
            if not sub.running:
                self.finished += 1
                trace.endings[trace.size] = str(info["outcome"]) if "outcome" in info else None, sub.seed
            trace.size += 1
        reached, masks = self._seen(subs)
        if self.problem.observations.raw.invalid(reached).any():
            reached = self.settled(reached, trace, [each[3] for each in scalars])
            for sub, observation in zip(subs, reached, strict=True):
                sub.observation = observation
                sub.check(episode)
        trace.reached.append((self.with_memory(copies, reached), masks))
        trace.scalars.append(scalars)
        trace.readings.append(readings)

    def _seen(self, subs: list[SubEnvironment]) -> tuple[np.ndarray, np.ndarray]:
        """Their observations and masks."""
        masks = np.array([sub.mask for sub in subs]) if subs[0].reads_mask else np.zeros((len(subs), 0), bool)
        return np.array([sub.observation for sub in subs]), masks
