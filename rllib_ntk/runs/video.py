"""The worst and a typical episode as animated GIFs, with the firing rules and the probabilities drawn in."""

import io
import math
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from PIL import Image

from rllib_ntk.collect.seeds import stream
from rllib_ntk.collect.sub_environment import SubEnvironment
from rllib_ntk.envs.importing import describe
from rllib_ntk.envs.making import is_vector
from rllib_ntk.errors import EnvironmentFault, InputError
from rllib_ntk.evaluate.judging import FIRST_LOOK
from rllib_ntk.evaluate.playing import Player
from rllib_ntk.experiment.schema import Experiment
from rllib_ntk.policy.policy import Deterministic, Policy
from rllib_ntk.policy.threads import threads_for
from rllib_ntk.runs.overlay import Overlay
from rllib_ntk.storage.folder import RunFolder

MAX_EPISODES = 1000  # to choose from; their actions are all kept until then
MAX_FRAMES = 250  # a longer episode shows every second step, or every third, and so on


@dataclass
class Take:
    """All that it takes to play an episode again."""

    seed: int
    actions: list[Any] = field(default_factory=list)
    total_reward: float = 0.0


class _Taped(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, takes: list[Take]) -> None:
        super().__init__(env)
        self.takes = takes

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        self.take = Take(seed)
        self.takes.append(self.take)
        return self.env.reset(seed=seed)

    def step(self, action: Any) -> Any:
        self.take.actions.append(deepcopy(action))
        result = self.env.step(action)
        self.take.total_reward += float(result[1])
        return result


def record(
    folder: str | PathLike[str],
    episodes: int | None = None,
    guard: bool | None = None,
    seed: int = 0,
    deterministic: bool = False,
) -> list[Path]:
    """Play `episodes`, and write those of the lowest and the median return as worst.gif and typical.gif."""
    run = RunFolder(folder)
    experiment, policy = run.experiment(), run.policy()
    with _without_a_screen(), threads_for(policy):
        _refuse_unless_it_renders(experiment)
        takes = play(
            experiment, policy, min(episodes or FIRST_LOOK, MAX_EPISODES), guard, seed, deterministic
        )
        chosen = {"worst": takes[0], "typical": takes[len(takes) // 2]}
        with closing(experiment.make_env(render_mode="rgb_array")) as env:
            for title, take in chosen.items():
                overlay = Overlay(policy, guard, f"{title} of {len(takes)}, return {take.total_reward:.4g}")
                run.write(f"{title}.gif", _film(SubEnvironment(env, policy.problem), take, overlay))
    return [run.path / f"{title}.gif" for title in chosen]


def play(
    experiment: Experiment,
    policy: Policy,
    episodes: int,
    guard: bool | None,
    seed: int,
    deterministic: bool = False,
) -> list[Take]:
    """The episodes that `evaluate` plays with the same arguments, lowest return first. Nothing is rendered."""
    takes: list[Take] = []
    with closing(Player(experiment, policy.problem, wrap=lambda env: _Taped(env, takes))) as player:
        player.play(
            Deterministic(policy) if deterministic else policy, episodes, stream(seed, "evaluating"), guard
        )
    return sorted(takes, key=lambda take: take.total_reward)


@contextmanager
def _without_a_screen() -> Iterator[None]:
    """SDL's other headless driver, "dummy", makes highway-env draw black frames."""
    before = os.environ.get("SDL_VIDEODRIVER")
    os.environ["SDL_VIDEODRIVER"] = "offscreen"
    try:
        yield
    finally:
        del os.environ["SDL_VIDEODRIVER"]
        if before is not None:
            os.environ["SDL_VIDEODRIVER"] = before


def _refuse_unless_it_renders(experiment: Experiment) -> None:
    try:
        with closing(experiment.make_env(render_mode="rgb_array")) as env:
            if is_vector(env):
                raise EnvironmentFault("it is a vector environment, whose episodes cannot be played again")
            env.reset(seed=0)
            _picture(env)
    except Exception as error:
        raise InputError(
            f"--video: {experiment.env} cannot render ({describe(error)}). Let it take "
            'render_mode="rgb_array" and return an image from render(), or leave out --video.'
        ) from error


def _picture(env: gymnasium.Env) -> Image.Image:
    frame: Any = env.render()
    if np.ndim(frame) not in (2, 3):
        raise EnvironmentFault(f"render() gave a {type(frame).__name__} that is no image")
    return Image.fromarray(np.asarray(frame, np.uint8)).convert("RGB")


def _film(sub: SubEnvironment, take: Take, overlay: Overlay) -> bytes:
    stride, frames, total_reward = math.ceil(len(take.actions) / (MAX_FRAMES - 1)), [], 0.0
    sub.start(take.seed, 1)
    problem, memory = sub.problem, sub.problem.observations.first_memory

    def frame(action: Any) -> Image.Image:
        return overlay.draw(
            _picture(sub.env), sub.timestep, np.append(sub.observation, memory), action, sub.mask[None]
        )

    for step, action in enumerate(take.actions):
        if step % stride == 0:
            frames.append(frame(action))
        if len(memory):
            (memory,) = problem.remembered(
                np.append(sub.observation, memory)[None], problem.actions.flattened([action])
            )
        total_reward += sub.step(action, 1)[0]
        if not sub.running:
            break
    if not math.isclose(total_reward, take.total_reward, rel_tol=1e-6, abs_tol=1e-9):
        raise InputError(
            f"--video: an episode returned {take.total_reward:g}, and {total_reward:g} when it was replayed "
            "with the same seed and actions. Let the environment draw its random numbers from self.np_random."
        )
    frames.append(frame(None))
    pause = max(20, round(1000 * stride / (sub.env.metadata.get("render_fps") or 30)))  # viewers go no faster
    file, durations = io.BytesIO(), [min(pause, 1000)] * (len(frames) - 1) + [1500]
    frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)
    return file.getvalue()
