"""Resolve the constraints against a config's environment, and put the adapter's parts into that config."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.env.env_context import EnvContext
from ray.rllib.utils import force_list

from rllib_ntk.cluster.internals import registered_env
from rllib_ntk.constraints.problem import Problem
from rllib_ntk.envs.keywords import parameters_of
from rllib_ntk.errors import InputError, hint, in_entry
from rllib_ntk.experiment.loading import experiment_from
from rllib_ntk.policy.guard import Guard
from rllib_ntk.rllib.adapter.connector import NoteConstraints
from rllib_ntk.rllib.adapter.learner import Projecting
from rllib_ntk.rllib.adapter.module import Guarded
from rllib_ntk.spaces.actions import ActionLayout
from rllib_ntk.spaces.observations import ObservationLayout


def constrain[C: AlgorithmConfig](
    config: C,
    constraints: Sequence[Any] | Mapping[str, Sequence[Any]] = (),
    *,
    features: Sequence[str] | None = None,
    actions: Mapping[str, Any] | Sequence[str] | None = None,
    define: Mapping[str, str] | None = None,
    action_mask: str | None = None,
) -> C:
    """A copy of a config of PPO or APPO, with discrete actions, whose modules obey the `constraints`.

    With several agents, those may map a module's id to its own. The other arguments are the experiment file's keys.
    Call it last: `rl_module`, `learners(learner_class=)` and `env_to_module_connector` would replace its parts.
    """
    if not isinstance(config, PPOConfig | APPOConfig):
        raise InputError(f"constrain takes a PPOConfig or an APPOConfig, and got a {type(config).__name__}.")
    if config.env is None:
        raise InputError(
            "constrain needs the environment, to look up names. Call config.environment(...) first."
        )
    if issubclass(config.learner_class, Projecting):
        raise InputError("this config is constrained already. Give all constraints in one call.")
    config, ids = config.copy(copy_frozen=False), list(config.policies)
    by_module = constraints if isinstance(constraints, Mapping) else dict.fromkeys(ids, constraints)
    if unknown := [name for name in by_module if name not in ids]:
        raise InputError(f"constraints: the config has no module {unknown[0]!r}. {hint(unknown[0], ids)}")
    names = {"features": features, "actions": actions, "define": define, "action_mask": action_mask}
    problems = _problems(config, by_module, {key: value for key, value in names.items() if value is not None})
    own_connector = config._env_to_module_connector
    for name, problem in problems.items():
        with in_entry(f"constraints of {name}"):
            _refuse_what_cannot_work(problem, bool(own_connector))
    given, specs = config.rl_module_spec, {}
    given = given.rl_module_specs if isinstance(given, MultiRLModuleSpec) else given
    for name in ids:
        spec = given.get(name) if isinstance(given, Mapping) else given
        default = config.get_default_rl_module_spec()
        spec = replace(
            spec or default, module_class=(base := (spec and spec.module_class) or default.module_class)
        )
        if name in problems:
            own = {"problem": problems[name], "reads_raw": not own_connector}
            spec = replace(spec, module_class=type(f"Guarded{base.__name__}", (Guarded, base), own))
        specs[name] = spec
    config.rl_module(
        rl_module_spec=MultiRLModuleSpec(rl_module_specs=specs)
        if config.is_multi_agent
        else specs[DEFAULT_MODULE_ID]
    )
    config.env_runners(env_to_module_connector=partial(_connectors, problems, own_connector))
    config.environment(disable_env_checking=True)  # RLlib's check takes a random step, past the guard
    learner = config.learner_class
    return config.learners(learner_class=type(f"Projecting{learner.__name__}", (Projecting, learner), {}))


def _connectors(
    problems: dict[str, Problem], others: Any, env: Any, spaces: Any = None, device: Any = None
) -> list[Any]:
    """Ours goes first, since the others may overwrite the observations."""
    arguments = (env, spaces, device)[: 1 if others and len(parameters_of(others)) == 1 else 3]
    return [NoteConstraints(problems), *(force_list(others(*arguments)) if others else ())]


def _problems(
    config: AlgorithmConfig, by_module: Mapping[str, Any], names: dict[str, Any]
) -> dict[str, Problem]:
    creator = registered_env(config.env) if isinstance(config.env, str) else config.env
    if not config.is_multi_agent:
        env = (lambda config: creator(EnvContext(config, 0))) if creator else config.env
        keys = {
            "env": env,
            "env_config": dict(config.env_config),
            "constraints": list(by_module[DEFAULT_MODULE_ID]),
        }
        return {DEFAULT_MODULE_ID: experiment_from(keys | names, None).problem()}
    if not creator:
        raise InputError("env: with several agents, give the class, or a name from tune.register_env.")
    problems = {}
    with closing(creator(EnvContext(config.env_config, 0))) as env:
        spaces = {
            agent: (env.get_observation_space(agent), env.get_action_space(agent))
            for agent in env.possible_agents or env.agents
        }
    for name, constraints in by_module.items():
        with in_entry(f"constraints of {name}"):
            observations, actions = _spaces_of(name, spaces, config)
            layouts = (
                ObservationLayout.from_space(observations, names.get("features")),
                ActionLayout.from_space(actions, names.get("actions")),
            )
            problems[name] = Problem(*layouts, names.get("define"), constraints, (), names.get("action_mask"))
    return problems


def _spaces_of(module: str, spaces: dict[Any, tuple[Any, Any]], config: AlgorithmConfig) -> tuple[Any, Any]:
    """Where the agents' spaces differ, the mapping has to tell whose module this is, without an episode."""
    candidates = list(spaces.values())
    if any(each != candidates[0] for each in candidates):
        try:
            candidates = [
                each for agent, each in spaces.items() if config.policy_mapping_fn(agent, None) == module
            ]
        except Exception:
            candidates = []
    if not candidates or any(each != candidates[0] for each in candidates):
        raise InputError(
            "its agents' spaces are not known. Let policy_mapping_fn go by the agent's id alone."
        )
    return candidates[0]


def _refuse_what_cannot_work(problem: Problem, has_connectors: bool) -> None:
    actions, ours = problem.actions, "Use ConstrainedPGConfig."
    if actions.root.kind not in ("discrete", "multi") or len(actions.root.shape) > 1 or actions.low.any():
        raise InputError(
            f"RLlib's algorithms are guarded only on a Discrete or MultiDiscrete that starts at 0. {ours}"
        )
    if len(problem.cells.factors) < actions.parts or Guard(problem).maps:
        raise InputError(f"they tie parts of the action together, which RLlib draws independently. {ours}")
    if problem.mask and problem.mask.method:
        raise InputError(
            "action_mask: RLlib's runners call no method for it. Put the mask into the info or the observation."
        )
    if len(problem.points) and (
        has_connectors or problem.monitors or problem.observations.root.kind != "box"
    ):
        raise InputError(
            "points need a module that reads the raw observation, a Box, with no connector before it and no "
            "constraint that remembers. Write them as rules."
        )
