"""Names, and features in metres, for highway-env's stock `highway-v0` and `highway-fast-v0`.

Their observation is a 5x5 table scaled to [-1, 1]. Row 0 is the ego car. The other rows are the four
nearest cars of any lane, from 10 m behind onward, relative to the ego car and sorted by distance. So the
car being followed may be in any row, or in none: the derived features search all four.
"""

from typing import Any

import gymnasium

from rllib_ntk.envs.highway.road import CAR_LENGTH, LANE_REACH, LANE_WIDTH

_COLUMNS = ("presence", "x", "y", "vx", "vy")
_ROWS = range(1, 5)
_X_SCALE = 200  # m; also how far the ego car sees
_SPEED_SCALE = 80  # m/s


def vocabulary_of(env: gymnasium.Env) -> tuple[list[str] | None, dict[str, int], dict[str, str]]:
    """(feature names, action names, derived features). Only the stock highway's observation has names."""
    base: Any = env.unwrapped
    named = base.config["action"]["type"] == "DiscreteMetaAction" and env.action_space == base.action_space
    actions = dict(base.action_type.actions_indexes) if named else {}
    is_stock = type(base).__module__ == "highway_env.envs.highway_env" and base.config["observation"] == {
        "type": "Kinematics"
    }
    if not is_stock or env.observation_space != base.observation_space:
        return None, actions, {}
    cars = ["ego", *(f"car{row}" for row in _ROWS)]
    features = [f"{car}_{column}" for car in cars for column in _COLUMNS]
    return features, actions, _derived_features(base.config["lanes_count"])


def _derived_features(lanes: int) -> dict[str, str]:
    y_scale = lanes * LANE_WIDTH
    define = {
        "speed": f"{_SPEED_SCALE} * ego_vx",
        "lateral_speed": f"{_SPEED_SCALE} * ego_vy",
        "lane_position": f"{lanes} * ego_y",  # in lanes; 0 is the centre of the leftmost
        "lane": "floor(lane_position + 0.5)",
        "lane_offset": f"{LANE_WIDTH:g} * (lane_position - lane)",
    }
    for row in _ROWS:
        car = f"car{row}"
        define[f"{car}_gap"] = (  # bumper to bumper; negative while alongside
            f"where({car}_presence > 0.5, {_X_SCALE} * abs({car}_x) - {CAR_LENGTH:g}, {_X_SCALE})"
        )
        define[f"{car}_offset"] = f"{y_scale:g} * {car}_y + lane_offset"  # from the ego lane's centre
    define["sight"] = "car4_gap"  # any car missing from the table is at least this far away
    own_lane = f"car{{row}}_x > 0 and abs(car{{row}}_offset) < {LANE_REACH:g}"
    define["headway"] = _of_nearest(own_lane, "car{row}_gap", _X_SCALE)
    define["closing_speed"] = _closing_speed(own_lane)
    for side, shift, exists in (("left", "+", "lane > 0.5"), ("right", "-", f"lane < {lanes - 1.5}")):
        side_lane = f"abs(car{{row}}_offset {shift} {LANE_WIDTH:g}) < {LANE_REACH:g}"
        # To the nearest car of that lane, ahead or behind; 0 where there is no lane.
        define[f"{side}_gap"] = f"where({exists}, {_of_nearest(side_lane, 'car{row}_gap', _X_SCALE)}, 0)"
        define[f"{side}_closing_speed"] = _closing_speed(f"car{{row}}_x > 0 and {side_lane}")
    return define


def _closing_speed(condition: str) -> str:
    """How fast the gap to the nearest car that meets a condition shrinks; 0 if it grows."""
    return f"max(-{_SPEED_SCALE} * {_of_nearest(condition, 'car{row}_vx', 0)}, 0)"


def _of_nearest(condition: str, value: str, default: float) -> str:
    """An expression for `value` in the first row that meets `condition`. Both are templates in {row}."""
    expression = f"{default:g}"
    for row in reversed(_ROWS):
        expression = f"where({condition}, {value}, {expression})".format(row=row)
    return expression
