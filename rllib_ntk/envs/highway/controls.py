"""The pilot's 25 actions: five accelerations by five steering angles, in highway-env's order."""

from itertools import product

_ACCELERATIONS = {  # m/s²
    "full_brake": -5.0,
    "light_brake": -2.5,
    "coast": 0.0,
    "light_throttle": 2.5,
    "full_throttle": 5.0,
}
_STEERING = {  # rad
    "hard_left": -0.02,
    "soft_left": -0.01,
    "straight": 0.0,
    "soft_right": 0.01,
    "hard_right": 0.02,
}
_GROUPS = {
    "brake": {"full_brake", "light_brake"},
    "accelerate": {"light_throttle", "full_throttle"},
    "no_throttle": {"full_brake", "light_brake", "coast"},
    "left": {"hard_left", "soft_left"},
    "right": {"soft_right", "hard_right"},
}
_PAIRS = list(product(_ACCELERATIONS, _STEERING))

# (steering, acceleration) of action 5 * pedal + wheel.
CONTROLS = [(_STEERING[wheel], _ACCELERATIONS[pedal]) for pedal, wheel in _PAIRS]


def _actions_with(settings: set[str]) -> list[int]:
    return [action for action, pair in enumerate(_PAIRS) if settings.intersection(pair)]


# `coast_hard_left` is one action; `coast`, `hard_left` and `left` are sets.
ACTION_NAMES: dict[str, int | list[int]] = {
    **{f"{pedal}_{wheel}": action for action, (pedal, wheel) in enumerate(_PAIRS)},
    **{setting: _actions_with({setting}) for setting in (*_ACCELERATIONS, *_STEERING)},
    **{name: _actions_with(settings) for name, settings in _GROUPS.items()},
}
