"""The EnvRunner: it acts through the guard, and returns steps with their costs and flags."""

import random
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Space
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.env import INPUT_ENV_SPACES
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.env_runner import EnvRunner

from rllib_ntk.cluster.runtime_env import relocated
from rllib_ntk.collect import collector_for
from rllib_ntk.collect.collector import Collector, Copies, Request
from rllib_ntk.collect.rollout import Rollout
from rllib_ntk.collect.seeds import stream
from rllib_ntk.envs.keywords import AS_CONTEXT
from rllib_ntk.envs.making import is_vector, spaces_of
from rllib_ntk.evaluate.playing import Played, Player
from rllib_ntk.policy.policy import Deterministic, Policy
from rllib_ntk.policy.threads import threads_for
from rllib_ntk.rllib.episodes import Callbacks
from rllib_ntk.rllib.module import module_spec

START_STATES = 16


class ConstrainedEnvRunner(EnvRunner):
    """Weights come with each request, so a runner that was restarted cannot act on old ones."""

    def __init__(self, *, config: Any, **kwargs: Any) -> None:
        super().__init__(config=config, **kwargs)
        experiment = self.config.experiment
        self.experiment = experiment = relocated(experiment) if self.worker_index else experiment
        self.collector: Collector | None = None
        self.problem = experiment.problem()
        self._player: Player | None = None
        self._interrupted: dict[str, Any] = {}  # the state of training, while its environment is lent
        self.callbacks = Callbacks(self)
        self.envs = Copies(self._make_env)
        self.env = self.envs[0]
        self.module = module_spec(experiment, self.problem, self.get_spaces()[DEFAULT_MODULE_ID]).build()

    def _context(self, settings: dict[str, Any], number: int = 0) -> EnvContext:
        return EnvContext(settings, self.worker_index or 0, number, num_workers=self.config.num_env_runners)

    def _make_env(self, number: int, is_watched: bool = True) -> Any:
        token = AS_CONTEXT.set(partial(self._context, number=number))
        try:
            env = self.experiment.make_env()
        finally:
            AS_CONTEXT.reset(token)
        return self.callbacks.wrap(env) if is_watched else env

    def __repr__(self) -> str:
        return f"rllib-ntk runner {self.worker_index}"

    def start_states(self) -> np.ndarray:
        """Observations from resets alone: no step is taken before the points hold."""
        return self._collector(0).start_states(START_STATES)

    def sample(
        self,
        *,
        num_timesteps: int | None = None,
        num_episodes: int | None = None,
        weights: dict[str, np.ndarray] | None = None,
        correlation: float = 0.0,
        seconds: float = np.inf,
        update: int = 0,
        episodes_so_far: int = 0,
        **kwargs: Any,
    ) -> Rollout:
        if weights is not None:
            self.module.policy.load_weights(weights)
        if self._interrupted:
            self.set_state(self._interrupted)
        collector = self._collector(update)
        collector.finished = episodes_so_far
        with self._calling_back():
            return collector.sample(
                Request(num_timesteps, num_episodes or (None if num_timesteps else 1), correlation, seconds)
            )

    def play(self, policy: Policy | Deterministic, keeps: bool, **how: Any) -> tuple[Played, list[Rollout]]:
        """Fresh episodes, as `Player.play` takes them; with their rollouts, if it `keeps` those.

        The whole policy is sent, since a stored one has a guard of its own, whatever the experiment now says.
        Only an evaluation runner calls back for them. Any other plays on copies that training does not use, unless
        it may have just one. Training's episode is then played again later, as far as it had come.
        """
        if self._player is None:
            self._player = Player(self.experiment, self.problem)
            if self.config.in_evaluation:
                self._player.copies = self.experiment.envs_per_runner
                self._announce(self._player.copies)
            own = self.config.in_evaluation or self.experiment.resources.envs_per_runner == 1
            self._player.envs = self.envs if own else Copies(partial(self._make_env, is_watched=False))
        if self._player.envs is self.envs and not self._interrupted:
            self._interrupted = self.get_state()
        rollouts, network = list[Rollout](), policy.policy if isinstance(policy, Deterministic) else policy
        with self._calling_back() if self.config.in_evaluation else nullcontext(), threads_for(network):
            played = self._player.play(policy, watch=rollouts.append if keeps else None, **how)
        return played, rollouts

    def _announce(self, copies: int) -> None:
        self.envs[0 if is_vector(self.env) else copies - 1]
        self.callbacks.created(self._context(self.experiment.env_config))

    @contextmanager
    def _calling_back(self) -> Iterator[None]:
        self.callbacks.live = True
        try:
            yield
            self.callbacks.sampled()
        finally:
            self.callbacks.live = False

    def get_metrics(self) -> dict[str, Any]:
        """What the callbacks have logged since the last call."""
        return self.metrics.reduce()

    def _collector(self, update: int) -> Collector:
        """Seeded by the update at which it is first used, so that a restarted runner does not repeat itself."""
        if self.collector is None:
            experiment = self.experiment
            seed = stream(experiment.seed, "runner", self.worker_index or 0, update)
            legacy = int(seed.generate_state(1)[0])  # for environments that draw from the global generators
            random.seed(legacy)
            np.random.seed(legacy)
            self._announce(experiment.envs_per_runner)
            self.collector = collector_for(
                self.envs, experiment.envs_per_runner, self.problem, self.module.policy, seed
            )
        return self.collector

    def get_spaces(self) -> dict[str, tuple[Space, Space]]:
        return dict.fromkeys((INPUT_ENV_SPACES, DEFAULT_MODULE_ID), spaces_of(self.env))

    def assert_healthy(self) -> None:
        assert self.env is not None

    def get_state(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return self._interrupted or (self.collector.state() if self.collector else {})

    def set_state(self, state: dict[str, Any]) -> None:
        self._interrupted = {}
        if state:
            self._collector(state["finished"]).load_state(state)
        else:  # it is from before the first step
            self.collector = None

    def stop(self) -> None:
        self.envs.close()
        if self._player:
            self._player.close()
