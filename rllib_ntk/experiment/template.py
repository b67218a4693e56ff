"""A first experiment file for an environment, with examples in that environment's own names."""

import textwrap
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from rllib_ntk.envs.making import is_vector, time_limit_of
from rllib_ntk.experiment.dumping import to_yaml
from rllib_ntk.experiment.json_schema import SCHEMA_FILE
from rllib_ntk.experiment.schema import Experiment
from rllib_ntk.experiment.validation import experiment_from
from rllib_ntk.spaces.actions import ActionLayout
from rllib_ntk.spaces.observations import ObservationLayout

_MAX_LISTED = 40
_TIME_LIMIT = "# env_config: {max_episode_steps: 500}  # Add a time limit if an episode may never end.\n"

_TEMPLATE = """\
# yaml-language-server: $schema={schema}
# An rllib-ntk experiment. It trains as it stands; `rllib-ntk check` on this file says it back in words.
# The examples show the form only. Remove the "# " in front of one, and put in what you know.
{env}
{time_limit}
{features}
{actions}
{mask}
# Derived features, for use in any expression.
{built_in}define:
  # magnitude: {magnitude}

# What you know about which actions to take. Each has one of at_least, at_most and equals.
constraints:
  # - name: a_point  # Single states. Lists make a grid; features left out are 0.
  #   at: {at}
  #   action: {action}
  #   at_least: 0.9
  # - name: a_region  # A box of states. Features left out span the observation space.
  #   within: {within}
  #   action: {action}
  #   at_least: 0.9
  # - name: a_rule  # Every visited state where the condition holds.
  #   when: {when}
  #   action: {action}
  #   at_least: 0.9
  # - name: a_requirement  # Holds on every step. It may use the state, previous(), steps_since() and so_far().
  #   require: {require}

# Limits on an episode's summed cost, on average over episodes.
budgets:
  # - name: a_budget  # A cost sees the state reached, action, reward, terminated and info.KEY.
  #   cost: {when}
  #   at_most: 5

# Where steps are slow or costly, this agent needs far fewer of them, and more computing time for each.
# algorithm: {{loss: off_policy}}

# The run ends at the first of: episodes, env_steps, seconds, mean_return.
stop: {{env_steps: 100_000}}
seed: 0
"""


def template(env_name: str, env_config: Mapping[str, Any] | None = None, folder: Path | None = None) -> str:
    """The text of a commented experiment file. It is valid as it is, and with any example uncommented."""
    keys = {"env": env_name} | ({"env_config": dict(env_config)} if env_config else {})
    experiment = experiment_from(keys, folder)
    problem = experiment.problem()
    observations = problem.observations
    spans = [_span(low, high) for low, high in zip(observations.low, observations.high, strict=True)]
    shown = int(np.argmax(observations.low < observations.high))
    name, (low, high) = observations.names[shown], spans[shown]
    middle = high if observations.categories[shown] else _round((low + high) / 2)
    zero_is_outside = np.flatnonzero((observations.low > 0) | (observations.high < 0))
    unbounded = np.flatnonzero(~np.isfinite(observations.high - observations.low))
    at = {observations.names[i]: spans[i][0] for i in zero_is_outside}
    within = {observations.names[i]: spans[i] for i in unbounded}
    return _TEMPLATE.format(
        schema=SCHEMA_FILE.as_uri(),
        env="\n".join(f"{key}: {_inline(value)}" for key, value in keys.items()),
        time_limit="" if env_config or _has_time_limit(experiment) else _TIME_LIMIT,
        features=_features(observations),
        actions=_actions(problem.actions),
        mask=f"# The environment's legal actions.\naction_mask: {_inline(source)}\n"
        if (source := experiment.unused_mask(problem))
        else "",
        require=_inline(_example_requirement(problem.actions)),
        built_in=_comment(f"Built in: {', '.join(problem.define)}.") + "\n" if problem.define else "",
        magnitude=_inline(f"abs({name})"),
        at=_inline(at | {name: sorted({middle, high})}),
        within=_inline(within | {name: [middle, high]}),
        when=_inline(f"{name} >= {middle}"),
        action=_inline(_example_action(problem.actions)),
    )


def _has_time_limit(experiment: Experiment) -> bool:
    with closing(experiment.make_env()) as env:
        return bool(time_limit_of(env)) or is_vector(env)


def _inline(value: Any) -> str:
    text = to_yaml({"key": value}, one_line=True).strip().removeprefix("{key: ").removesuffix("}")
    # Inside braces, brackets force quotes that a value on its own line does not need.
    return value if text == f"'{value}'" and value[0].isalpha() and not {":", "#"} & set(value) else text


def _round(value: float) -> float:
    rounded = float(f"{value:.6g}")
    return int(rounded) if rounded.is_integer() else rounded


def _span(low: float, high: float) -> list[float]:
    """A finite stretch within the bounds, in round numbers."""
    start = low if np.isfinite(low) else min(-1, high - 1)
    end = high if np.isfinite(high) else max(1, low + 1)
    scale = 10.0 ** max(0, 2 - np.floor(np.log10(end - start or 1)))
    return [_round(np.ceil(start * scale) / scale), _round(np.floor(end * scale) / scale)]


def _comment(text: str) -> str:
    return textwrap.fill(text, 110, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False)


def _features(observations: ObservationLayout) -> str:
    names = observations.names
    if observations.features:
        return f"# The observation's entries, in order.\nfeatures: {_inline(list(names))}"
    if len(names) == 1:
        return f"# The observation is one number, {names[0]}. To name it, write `features: [my_name]`."
    listed = ", ".join(names) if len(names) <= _MAX_LISTED else f"{names[0]} to {names[-1]}"
    return _comment(
        f"The observation's entries are {listed}. To name them, list all under `features: [...]`."
    )


def _actions(actions: ActionLayout) -> str:
    if not actions.single:
        addresses = actions.root.addresses("action")[:_MAX_LISTED]
        ranges = (
            f"{address} from {actions.low[i]:g} to {actions.high[i]:g}" for i, address in enumerate(addresses)
        )
        about = f"The action's parts are {', '.join(ranges)}{', ...' * (actions.parts > _MAX_LISTED)}. "
        about += "A constraint gives an interval of a part, or a list of its values."
    else:
        last = actions.start + actions.size - 1
        about = f"Actions run from {actions.start} to {last}. A name may stand for one, or for a list."
    named = {name: values[0] if len(values) == 1 else list(values) for name, values in actions.names.items()}
    return f"{_comment(about)}\nactions: {_inline(named)}"


def _example_action(actions: ActionLayout) -> Any:
    if not actions.single:
        dimension = next((name for name, values in actions.names.items() if values == (0,)), 0)
        return {dimension: [_round(actions.high[0]) if actions.whole[0] else _middle(actions), None]}
    last = actions.start + actions.size - 1
    return next((name for name, values in actions.names.items() if values == (last,)), last)


def _middle(actions: ActionLayout) -> float:
    return _round(sum(_span(actions.low[0], actions.high[0])) / 2)


def _example_requirement(actions: ActionLayout) -> str:
    part = "action" if actions.single else actions.root.addresses("action")[0]
    return f"{part} <= {_round(actions.high[0] - 1) if actions.whole[0] else _middle(actions)}"
