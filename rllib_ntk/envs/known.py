"""Built-in names for the features and actions of well-known environments."""

import re
from typing import Any, NamedTuple

import gymnasium

from rllib_ntk.envs.keywords import is_highway
from rllib_ntk.envs.making import spaces_of
from rllib_ntk.spaces.observations import ObservationLayout
from rllib_ntk.spaces.parts import read_space


class Vocabulary(NamedTuple):
    """The `features`, `actions` and `define` that an experiment has without stating them."""

    features: list[str] | None
    actions: dict[str, Any]
    define: dict[str, str]


_NAME = re.compile(r"(?<![\w.])[^\W\d]\w*")

# Class in Gymnasium: (features, actions or their dimensions), in the order of its spaces.
_GYMNASIUM = {
    "AcrobotEnv": (
        "cos_angle1 sin_angle1 cos_angle2 sin_angle2 angle1_dot angle2_dot",
        "negative nothing positive",
    ),
    "BlackjackEnv": ("hand dealer usable_ace", "stick hit"),
    "CartPoleEnv": ("x x_dot angle angle_dot", "left right"),
    "CliffWalkingEnv": ("cell", "up right down left"),
    "Continuous_MountainCarEnv": ("x x_dot", "force"),
    "FrozenLakeEnv": ("cell", "left down right up"),
    "LunarLander": ("x y x_dot y_dot angle angle_dot left_leg right_leg", "nothing left main right"),
    "MountainCarEnv": ("x x_dot", "left nothing right"),
    "PendulumEnv": ("cos_angle sin_angle angle_dot", "torque"),
    "TaxiEnv": ("state", "down up right left pick_up drop_off"),
}
# What those observations encode. Each is a template in the environment.
_DERIVED = {
    "AcrobotEnv": {"angle1": "atan2(sin_angle1, cos_angle1)", "angle2": "atan2(sin_angle2, cos_angle2)"},
    "CliffWalkingEnv": {"row": "floor(cell / {env.shape[1]})", "column": "cell % {env.shape[1]}"},
    "FrozenLakeEnv": {"row": "floor(cell / {env.ncol})", "column": "cell % {env.ncol}"},
    "PendulumEnv": {"angle": "atan2(sin_angle, cos_angle)"},
    "TaxiEnv": {
        "row": "floor(state / 100)",
        "column": "floor(state / 20) % 5",
        "passenger": "floor(state / 4) % 5",
        "destination": "state % 4",
    },
}


def vocabulary(env: gymnasium.Env) -> Vocabulary:
    """The names that `env` comes with.

    An environment supplies its own as the attributes `feature_names`, `action_names` (a list, or a
    mapping from name to actions) and `derived_features`. Names are dropped where a wrapper has changed
    the space they describe.
    """
    built_in = _built_in(env)
    features = _given(env, "feature_names", built_in.features, 0)
    actions = _given(env, "action_names", built_in.actions, 1) or {}
    define = _given(env, "derived_features", built_in.define, 0) or {}
    if not isinstance(actions, dict):
        actions = dict(zip(actions, _action_values(env), strict=False))
    return Vocabulary(None if features is None else list(features), dict(actions), dict(define))


def _given(env: Any, name: str, built_in: Any, space: int) -> Any:
    """By the outermost layer that has such an attribute, unless the wrappers around that one change its `space`."""
    layer = env
    while isinstance(layer, gymnasium.Wrapper | gymnasium.vector.VectorWrapper) and not hasattr(layer, name):
        layer = layer.env
    return getattr(layer, name, built_in) if spaces_of(layer)[space] == spaces_of(env)[space] else None


def _built_in(env: gymnasium.Env) -> Vocabulary:
    inner = getattr(env, "unwrapped", env)
    if is_highway(type(inner)) and not hasattr(inner, "feature_names"):
        from rllib_ntk.envs.highway.stock import vocabulary_of

        return Vocabulary(*vocabulary_of(env))
    for base in type(inner).__mro__:
        if (
            base.__module__.startswith("gymnasium.")
            and (kind := base.__name__.replace("Vector", "")) in _GYMNASIUM
        ):
            features, actions = (names.split() for names in _GYMNASIUM[kind])
            values = _action_values(inner)
            # A subclass may have other spaces, and LunarLander may have continuous actions.
            fits = ObservationLayout.from_space(spaces_of(inner)[0]).size == len(features)
            derived = _DERIVED.get(kind, {}) if fits else {}
            return Vocabulary(
                features if fits else None,
                dict(zip(actions, values, strict=True)) if len(values) == len(actions) else {},
                {name: text.format(env=inner) for name, text in derived.items()},
            )
    return Vocabulary(None, {}, {})


def _action_values(env: gymnasium.Env) -> range:
    """The actions of a Discrete space, or the parts of any other."""
    space = spaces_of(env)[1]
    if not isinstance(space, gymnasium.spaces.Discrete):
        return range(read_space(space, "action")[0].size)
    return range(int(space.start), int(space.start) + int(space.n))


def merged(
    built_in: Vocabulary, features: list[str] | None, actions: dict[str, Any], define: dict[str, str]
) -> Vocabulary:
    """An experiment's own names over the built-in ones.

    A built-in derived feature is dropped if it is built on a name that is gone, or that now means
    something else.
    """
    taken = {*(features or ()), *define}
    kept = set(built_in.features or ()) - set(define) if features is None else set(features)
    gone = (set(built_in.features or ()) - kept) | (set(built_in.define) & taken)
    while broken := {
        name for name, text in built_in.define.items() if name not in gone and gone & set(_NAME.findall(text))
    }:
        gone |= broken
    if features is None and built_in.features is not None:
        features = [f"{name} (raw)" if name in define else name for name in built_in.features]
    return Vocabulary(
        features,
        actions | {name: value for name, value in built_in.actions.items() if name not in actions},
        {name: text for name, text in built_in.define.items() if name not in gone} | define,
    )
