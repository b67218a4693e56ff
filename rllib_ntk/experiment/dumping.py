"""Writing an experiment as the file that repeats it: every default stated, with the versions used."""

import io
import platform
import reprlib
from collections.abc import Mapping
from enum import Enum
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec, registry
from ruamel.yaml import YAML
from ruamel.yaml.representer import SafeRepresenter

from rllib_ntk import __version__
from rllib_ntk.envs.data import set_aside
from rllib_ntk.envs.making import import_path
from rllib_ntk.errors import InputError
from rllib_ntk.experiment.schema import FORMAT, Experiment

_PACKAGES = ("ray", "torch", "gymnasium", "highway-env", "numpy")
_SIMULATORS = {"box2d": "box2d-py", "mujoco": "mujoco"}  # by the module that Gymnasium keeps their tasks in
_SELF_REGISTERING = ("gymnasium.", "highway_env.", "rllib_ntk.")


def dump_experiment(experiment: Experiment) -> str:
    """The YAML that `load_experiment` reads back as the same experiment, from any folder."""
    return to_yaml(_values(experiment))


def essentials(experiment: Experiment) -> dict[str, Any]:
    """What is dumped, less what an upgrade of this package or its libraries changes: their versions, and defaults."""
    values = _values(experiment)
    tools = ("rllib-ntk", "python", "ray", "torch", "numpy")
    return values | {
        "format": None,
        "algorithm": experiment.algorithm.model_dump(mode="json", exclude_defaults=True),
        "resources": experiment.resources.model_dump(mode="json", exclude_defaults=True),
        "versions": {name: version for name, version in values["versions"].items() if name not in tools},
    }


def _values(experiment: Experiment) -> dict[str, Any]:
    env, env_config = _named_env(experiment)
    data = {
        "format": FORMAT,
        "env": env,
        "env_config": _plain(set_aside(env_config)[0], "env_config"),
        "reset_seeds": experiment.reset_seeds and list(experiment.reset_seeds),
        "code_folder": experiment.code_folder and str(experiment.code_folder),
        "features": experiment.features,
        "actions": experiment.actions,
        "define": experiment.define,
        "action_mask": experiment.action_mask,
        "constraints": [constraint.to_json() for constraint in experiment.constraints],
        "budgets": [budget.to_json() for budget in experiment.budgets],
        "start_from": experiment.origin,
        "algorithm": experiment.algorithm.model_dump(mode="json"),
        "resources": experiment.resources.model_dump(mode="json"),
        "stop": experiment.stop.model_dump(mode="json", exclude_none=True),
        "seed": experiment.seed,
        "versions": _versions(env),
    }
    return {key: value for key, value in data.items() if value not in (None, [], {})}


class _Representer(SafeRepresenter):
    def represent_text(self, text: str) -> Any:
        # Left to itself the emitter writes these in ways that read back differently.
        risky = text.startswith((":", "?", "-")) or not text.isprintable()
        return self.represent_scalar("tag:yaml.org,2002:str", text, style='"' if risky else None)


_Representer.add_representer(str, _Representer.represent_text)


def to_yaml(data: Any, one_line: bool = False) -> str:
    """YAML 1.2 with keys in their order."""
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = True if one_line else None
    yaml.Representer = _Representer
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.width = 10**9
    if not one_line:
        yaml.indent(mapping=2, sequence=4, offset=2)
    stream = io.StringIO()
    yaml.dump(data, stream)
    return stream.getvalue()


def _named_env(experiment: Experiment) -> tuple[str, dict[str, Any]]:
    """The environment as a new process can find it, which has not run this one's `register` calls."""
    env, config = experiment.env, experiment.env_config
    spec = registry.get(env) if isinstance(env, str) else env
    if isinstance(spec, EnvSpec) and spec.entry_point and not spec.additional_wrappers:
        is_stock = str(spec.entry_point).startswith(_SELF_REGISTERING) and import_path(spec)
        if not is_stock and import_path(spec.entry_point):
            limit = {"max_episode_steps": spec.max_episode_steps} if spec.max_episode_steps else {}
            env, config = spec.entry_point, spec.kwargs | limit | config
    if (name := import_path(env)) is None:
        raise InputError(
            f"env: {getattr(env, '__qualname__', env)} cannot be saved: an environment is stored by "
            "its import path. Use a class or function defined at the top of a Python file."
        )
    return name, config


def _plain(value: Any, entry: str) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {_plain(key, entry): _plain(inner, f"{entry}.{key}") for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner, entry) for inner in value]
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, Enum) or not (value is None or isinstance(value, str | int | float)):
        raise InputError(
            f"{entry}: {reprlib.repr(value)} cannot be saved. Use numbers, text, lists, mappings and arrays, "
            "and build other objects inside the environment."
        )
    return value


def _versions(env: str) -> dict[str, str]:
    """With those of the package that supplies the environment, and of its simulator."""
    spec = registry.get(env.rpartition(":")[2])
    home = str(env if ":" in env or not spec else spec.entry_point).partition(":")[0].split(".")
    own = [] if home[-1] == "py" else [home[0], *(_SIMULATORS[name] for name in home if name in _SIMULATORS)]
    if own and home[0] not in ("gymnasium", "rllib_ntk") and not list(metadata.distributions(name=home[0])):
        own += metadata.packages_distributions().get(home[0], [])
    versions = {"rllib-ntk": __version__, "python": platform.python_version()}
    for package in (*_PACKAGES, *(name.replace("_", "-") for name in own if name != "rllib_ntk")):
        if distribution := next(iter(metadata.distributions(name=package)), None):
            versions[package] = distribution.version
    return versions
