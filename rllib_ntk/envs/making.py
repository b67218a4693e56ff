"""Making an environment from whatever names it: an id, an import path, a class or a spec."""

import contextlib
import dataclasses
import importlib
from collections.abc import Callable, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium
from gymnasium.envs.registration import EnvSpec, load_env_creator, registry
from gymnasium.vector import VectorEnv
from gymnasium.wrappers import TimeLimit

from rllib_ntk.envs import importing
from rllib_ntk.envs.keywords import check_highway_parts, is_highway, keywords_for, takes
from rllib_ntk.errors import EnvironmentFault, InputError, hint

type EnvSource = str | EnvSpec | Callable[..., Any]

FROM_PYTHON = "(given in Python)"  # what a run records for an environment that has no import path

_FORMS = 'a Gymnasium id, "module:Id-v0", "module:callable" or "file.py:callable"'


class CostInInfo(gymnasium.Wrapper):
    """Turns Safety-Gymnasium's six-value step into five values, with the cost as `info["cost"]`."""

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        result: Any = self.env.step(action)
        if (count := len(result) if isinstance(result, tuple | list) else 1) == 5:
            return result
        if count != 6:
            raise EnvironmentFault(
                f"step returned {count} values, and must return 5: observation, reward, terminated, truncated, info"
            )
        observation, reward, cost, terminated, truncated, info = result
        return observation, reward, terminated, truncated, {**(info or {}), "cost": cost}


class Scenarios(gymnasium.Wrapper):
    """For a simulator whose seed is a scenario's number, from `low` to `high`."""

    def __init__(self, env: gymnasium.Env, low: int, high: int) -> None:
        super().__init__(env)
        self.low, self.count = low, high - low + 1

    def scenario(self, seed: int) -> int:
        return self.low + (seed - self.low) % self.count

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        return self.env.reset(seed=None if seed is None else self.scenario(seed), options=options)


def make_env(
    env: EnvSource,
    env_config: Mapping[str, Any] | None = None,
    folder: Path | None = None,
    render_mode: str | None = None,
    copies: int = 1,
) -> Any:
    """Make `env` with `env_config` as keyword arguments; its code may lie in `folder`.

    As with `gymnasium.make`, `max_episode_steps` sets the time limit. Unlike it, no checking wrapper
    is added, and a six-value step is converted before the time limit sees it.
    A creator that takes `num_envs` gets `copies` there, and a vector environment comes back as it is.
    """
    found = _find(env, folder)
    spec = found if isinstance(found, EnvSpec) else EnvSpec(_label(env), found)
    creator = _find(spec.entry_point, folder)
    if not callable(creator):
        raise InputError(f"env: the entry point of {spec.id!r} is not a class or function.")
    given = deepcopy(spec.kwargs | dict(env_config or {}))  # copies of an environment share nothing
    if render_mode is not None:
        given["render_mode"] = render_mode
    if is_batched := takes(creator, "num_envs"):
        given.setdefault("num_envs", copies)
    limit = None if is_batched else _time_limit(given.pop("max_episode_steps", spec.max_episode_steps))
    keywords = keywords_for(creator, given)
    made = _construct(creator, keywords, spec.id)
    if is_vector(made):
        if limit is not None:
            raise InputError(
                "env_config.max_episode_steps: a vector environment must keep its own time limit."
            )
        return made
    if is_highway(creator):
        check_highway_parts(made, keywords.get("config", {}))
    if isinstance(found, EnvSpec):
        made.unwrapped.spec = dataclasses.replace(
            spec, kwargs=keywords, max_episode_steps=None, additional_wrappers=()
        )
    made = CostInInfo(made)
    if limit is not None:
        made = TimeLimit(made, limit)
    for wrapper in spec.additional_wrappers:
        wrap: Any = load_env_creator(wrapper.entry_point)
        made = wrap(env=made, **(wrapper.kwargs or {}))
    _refuse_running_statistics(made)
    return made


def is_vector(env: Any) -> bool:
    """EnvPool's are of this class too."""
    return isinstance(env, VectorEnv)


def spaces_of(env: Any) -> tuple[Any, Any]:
    """Those of one observation and one action."""
    prefix = "single_" * (is_vector(env) and hasattr(env, "single_action_space"))
    return getattr(env, f"{prefix}observation_space", None), getattr(env, f"{prefix}action_space", None)


def time_limit_of(env: gymnasium.Env) -> int | None:
    """The most steps that an episode can have, where a wrapper sees to that."""
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, TimeLimit):
            return env._max_episode_steps
        env = env.env
    return None


def _label(env: object) -> str:
    """A name for messages, which is also a well-formed Gymnasium id."""
    name = env.rpartition(":")[2] if isinstance(env, str) else getattr(env, "__name__", "")
    return name if name.isidentifier() else "environment"


def _time_limit(steps: Any) -> int | None:
    if steps is not None and (type(steps) is not int or steps < 1):
        raise InputError(f"env_config.max_episode_steps: {steps!r} must be a whole number, 1 or more.")
    return steps


def _construct(creator: Callable[..., Any], keywords: dict[str, Any], name: str) -> gymnasium.Env:
    try:
        made = creator(**keywords)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        advice = " Check env_config." if keywords else ""
        raise InputError(f"env: making {name} failed with {importing.describe(error)}.{advice}") from error
    if any(base.__module__.startswith("gym.") for base in type(made).__mro__):
        raise InputError(
            f"env: {name} is built on the old `gym` package. Import gymnasium in its place, or use shimmy."
        )
    if not (isinstance(made, gymnasium.Env) or is_vector(made)):
        raise InputError(f"env: {name} gave a {type(made).__name__}. It must give a gymnasium.Env.")
    for space, found in zip(("observation_space", "action_space"), spaces_of(made), strict=True):
        if not isinstance(found, gymnasium.Space):
            raise InputError(f"env: {name} must set `self.{space}` to a Gymnasium space in `__init__`.")
    _refuse_running_statistics(made)
    return made


def _refuse_running_statistics(env: Any) -> None:
    while isinstance(env, gymnasium.Wrapper | gymnasium.vector.VectorWrapper):
        if type(env).__name__ in ("NormalizeObservation", "NormalizeReward") and getattr(
            env, "update_running_mean", False
        ):
            raise InputError(
                f"env: {type(env).__name__} keeps statistics that differ between copies of the environment, and that "
                "the saved policy would lack. Remove it: training scales observations and rewards itself."
            )
        env = env.env


def _find(env: object, folder: Path | None) -> EnvSpec | Callable[..., Any]:
    if isinstance(env, EnvSpec) or callable(env):
        return env
    if not isinstance(env, str):
        raise InputError(f"env: a {type(env).__name__} cannot be made anew. Give a class, or {_FORMS}.")
    home, _, name = env.rpartition(":")
    if not home:
        return _registered(env)
    module = importing.import_home(home, folder)
    found = importing.attribute(module, name)
    if callable(found):
        return found
    if name in registry:
        return registry[name]
    callables = [key for key, value in vars(module).items() if callable(value)]
    raise InputError(
        f"env: {home} has no class or function {name!r}, and registers no such id. "
        + hint(name, [*callables, *registry])
    )


def _registered(name: str) -> EnvSpec:
    if name == FROM_PYTHON:
        raise InputError(
            "env: this run got its environment from Python, and it has no import path. Use `algo.evaluate()` "
            f"there, or change `env` in the run's experiment.yaml to {_FORMS}."
        )
    if name.endswith(".py"):
        raise InputError(f"env: name the class or function too, as in {name}:MyEnv.")
    if name not in registry:
        with contextlib.suppress(ImportError):
            importlib.import_module("highway_env")  # registers its ids; slow, so only when needed
    if name not in registry:
        raise InputError(
            f"env: no environment is registered as {name!r}. {hint(name, registry)} "
            f"For your own, write file.py:ClassName or module:{name}."
        )
    return registry[name]


def portable(env: EnvSource, folder: Path | None = None) -> EnvSource:
    """What to send a worker, which has another working folder and none of this process's registrations.

    Pass the result to `make_env`, with the same `folder`. Classes and specs need cloudpickle, as Ray uses.
    """
    if isinstance(env, str):
        home, _, name = env.rpartition(":")
        if not home:
            return portable(_registered(env), folder)
        source = importing.source_beside(home, folder)
        is_whole_file = source and source.is_file() and (home.endswith(".py") or "." not in home)
        return f"{source}:{name}" if is_whole_file else env
    if isinstance(env, EnvSpec):
        entry_point: Any = env.entry_point and portable(env.entry_point, folder)
        return dataclasses.replace(env, entry_point=entry_point)
    return (importing.loaded_from_file(env) and importing.path_to(env)) or env


def moved(env: Any, folder: Path | None, to: Callable[[Path], Path]) -> Any:
    """`env`, with its file now at `to(path)`. A name that stays inside `folder` moves with that instead."""
    if isinstance(env, EnvSpec):
        return dataclasses.replace(env, entry_point=moved(env.entry_point, folder, to))
    home, _, name = env.rpartition(":") if isinstance(env, str) else ("", "", "")
    if folder and ".." in Path(home).parts:
        home = str((folder / home).resolve())
    return f"{to(Path(home))}:{name}" if Path(home).is_absolute() else env


def import_path(env: EnvSource) -> str | None:
    """The text that stands for `env` in an experiment file. None for a lambda, a local class and the like."""
    if isinstance(env, str):
        return env
    if isinstance(env, EnvSpec):
        return env.id if registry.get(env.id) == env else None
    return importing.path_to(env)
