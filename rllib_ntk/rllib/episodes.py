"""RLlib's episode objects and callbacks. They wrap an environment only where the user has such a callback."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import gymnasium
from gymnasium.vector import SyncVectorEnv
from ray.rllib.callbacks.utils import make_callback
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils import force_list

from rllib_ntk.envs.making import is_vector
from rllib_ntk.errors import InputError
from rllib_ntk.rllib.options import EPISODE_CALLBACKS, overrides


class Callbacks:
    """For one set of a runner's environments. They are called only while it is `live`, and so not for a replay."""

    def __init__(self, runner: Any) -> None:
        self.runner, self.config, self.live = runner, runner.config, False
        self.watches = any(overrides(self.config, name) for name in EPISODE_CALLBACKS)
        self.objects = [make() for make in force_list(self.config.callbacks_class)]
        self.copies: list[Any] = []
        self.finished: list[SingleAgentEpisode] = []
        self._vector: Any = None

    def wrap(self, env: gymnasium.Env) -> gymnasium.Env:
        """Take in one more copy."""
        if self.watches and is_vector(env):
            raise InputError(
                "callbacks: a vector environment is stepped whole, with no episode objects. Wrap it instead."
            )
        self.copies.append(_Watched(env, len(self.copies), self) if self.watches else env)
        self._vector = None
        return self.copies[-1]

    @property
    def vector(self) -> SyncVectorEnv:
        """The copies as callbacks expect them, with `envs[env_index]`. It is never stepped."""
        if is_vector(self.copies[0]):
            return self.copies[0]
        if self._vector is None:
            makers: list[Callable[[], Any]] = [lambda env=env: env for env in self.copies]  # type: ignore[misc]
            self._vector = _View(makers, copy=False)
        return self._vector

    def call(self, name: str, **keys: Any) -> None:
        keys |= {"env_runner": self.runner, "metrics_logger": self.runner.metrics}
        make_callback(name, self.objects, getattr(self.config, f"callbacks_{name}"), kwargs=keys)

    def created(self, context: Any) -> None:
        """Once all copies are made."""
        if overrides(self.config, "on_environment_created"):
            self.call("on_environment_created", env=self.vector, env_context=context)

    def sampled(self) -> None:
        """The episodes that go on are given as far as they have come."""
        if self.watches:
            finished, self.finished = self.finished, []
            self.call(
                "on_sample_end",
                samples=finished
                + [each.episode for each in self.copies if len(each.episode) and not each.episode.is_done],
            )


class _View(SyncVectorEnv):
    def close_extras(self, **kwargs: Any) -> None:
        """The copies belong to the runner, which closes them."""


class _Watched(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, index: int, callbacks: Callbacks) -> None:
        super().__init__(env)
        self.index, self.callbacks, self.episode = index, callbacks, SingleAgentEpisode()

    def reset(self, **keys: Any) -> Any:
        self.episode = SingleAgentEpisode(
            observation_space=self.observation_space, action_space=self.action_space
        )
        self._call("on_episode_created")
        result = self.env.reset(**keys)
        self.episode.add_env_reset(*deepcopy(result))
        self._call("on_episode_start")
        return result

    def step(self, action: Any) -> Any:
        taken, result = deepcopy(action), self.env.step(action)
        observation, reward, terminated, truncated, info = deepcopy(result)
        self.episode.add_env_step(
            observation, taken, reward, info, terminated=terminated, truncated=truncated
        )
        self._call("on_episode_step")
        if self.episode.is_done and self.callbacks.live:
            self._call("on_episode_end", prev_episode_chunks=[])
            self.callbacks.finished.append(self.episode)
        return result

    def _call(self, name: str, **keys: Any) -> None:
        if (callbacks := self.callbacks).live:
            where = {"env": callbacks.vector, "env_index": self.index, "rl_module": callbacks.runner.module}
            callbacks.call(name, episode=self.episode, **where, **keys)
