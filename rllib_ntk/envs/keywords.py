"""Turning `env_config` into a constructor's keyword arguments, refusing what would be misread."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from rllib_ntk.errors import InputError, hint

_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class _Alone(dict[str, Any]):
    """Settings with the attributes of RLlib's EnvContext, for a command that runs without Ray."""

    worker_index = vector_index = num_workers = 0
    remote = recreated_worker = False


AS_CONTEXT: ContextVar[Callable[[dict[str, Any]], Any]] = ContextVar("as_context", default=_Alone)
"""Turns settings into the one argument that RLlib's convention gives an environment. A runner sets its own."""


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """The user's annotations may name types that only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


def _takes_all(creator: Callable[..., Any], parameters: list[inspect.Parameter]) -> bool:
    """RLlib's convention is all settings in one dict. A function that needs one argument is taken to follow it."""
    first, *others = parameters
    is_needed = first.default is first.empty
    if first.name in ("config", "env_config", "cfg", "ctx", "env_context"):
        return is_needed or not others
    return (
        is_needed and not others and first.annotation in (first.empty, dict) and inspect.isfunction(creator)
    )


def takes(creator: Callable[..., Any], name: str) -> bool:
    """Whether it has a parameter of that name."""
    try:
        return name in parameters_of(creator)
    except ValueError:
        return False


def keywords_for(creator: Callable[..., Any], given: dict[str, Any]) -> dict[str, Any]:
    """The keyword arguments to call `creator` with."""
    try:
        parameters = list(parameters_of(creator).values())
    except ValueError:  # a compiled class may have no signature
        return given
    defaults = {p.name: p.default for p in parameters if p.kind in _BY_NAME}
    if "config" in defaults and is_highway(creator):
        return _highway_keywords(creator, given, set(defaults))
    if (
        defaults
        and parameters[0].name in defaults
        and not given.keys() & defaults
        and _takes_all(creator, parameters)
    ):
        return {parameters[0].name: AS_CONTEXT.get()(given)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    _check(given, defaults, "env_config", takes_any)
    for name, default in defaults.items():
        if default is inspect.Parameter.empty and name not in given:
            raise InputError(f"env_config: the environment needs {name!r}. Add `{name}: ...` to env_config.")
    return given


def _check(
    given: Mapping[str, Any], defaults: Mapping[str, Any], entry: str, takes_any: bool = False
) -> None:
    for name, value in given.items():
        if name not in defaults and not takes_any:
            advice = hint(str(name), defaults) if defaults else "It takes none."
            raise InputError(f"{entry}: the environment has no setting {name!r}. {advice}")
        # To Python the text "no" is true, so the switch would silently be on.
        says_no = isinstance(value, str) and value.lower() in ("no", "off", "n", "false")
        if says_no and isinstance(defaults.get(name), bool):
            raise InputError(f"{entry}.{name}: {value!r} is text. Write true or false, without quotes.")


def is_highway(creator: object) -> bool:
    """Whether it is one of highway-env's classes, or derived from one. Does not import highway-env."""
    return any(base.__module__.startswith("highway_env.") for base in getattr(creator, "__mro__", ()))


def _highway_keywords(creator: Any, given: dict[str, Any], parameters: set[str]) -> dict[str, Any]:
    """highway-env takes its settings as `config=`, and ignores those it does not know."""
    nested = given.get("config") or {}
    if not isinstance(nested, Mapping):
        raise InputError(f"env_config.config: {nested!r} must be a mapping, such as {{lanes_count: 3}}.")
    config = {**nested, **{name: value for name, value in given.items() if name not in parameters}}
    defaults = creator.default_config()
    _check(config, defaults, "env_config")
    for part in ("observation", "action"):
        if part in config and not (isinstance(config[part], Mapping) and "type" in config[part]):
            raise InputError(
                f"env_config.{part}: this replaces the whole default, so it needs a `type`, "
                f"such as `{part}: {{type: {defaults[part]['type']}}}`."
            )
    return {**{name: value for name, value in given.items() if name in parameters}, "config": config}


def check_highway_parts(env: Any, config: Mapping[str, Any]) -> None:
    """Refuse the settings that a made environment's observation or action type has ignored."""
    for part in {"observation", "action"} & config.keys():
        defaults = {
            p.name: p.default
            for base in reversed(type(getattr(env, f"{part}_type")).__mro__[:-1])
            if "__init__" in vars(base)
            for p in list(parameters_of(vars(base)["__init__"]).values())[2:]  # after self and env
            if p.kind in _BY_NAME
        }
        # Some of highway-env's own defaults hold keys that nothing reads; a copy of them is no mistake.
        _check(config[part], env.default_config()[part] | defaults, f"env_config.{part}")
