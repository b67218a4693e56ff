"""What the pilot sees: 17 features in metres, radians and m/s.

A gap runs from bumper to bumper. A relative speed is the other car's speed minus the pilot's. With no
car in range, or no lane on that side, the gap is the sensor's range and the relative speed is 0. Readings
saturate at the bounds below.
"""

from collections.abc import Sequence

from rllib_ntk.envs.highway.road import CAR_LENGTH, LANE_REACH, LANE_WIDTH, LANES, ROAD_WIDTH, Car, clip

RANGE = 100.0  # m
MIN_SPEED = 10.0  # m/s
_MAX_SPEED = 40.0
_MAX_RELATIVE_SPEED = 20.0
_MAX_HEADING = 0.2

_NEIGHBOURS = ("front_left", "front", "front_right", "rear_left", "rear", "rear_right")

BOUNDS: dict[str, tuple[float, float]] = {
    **{f"{place}_gap": (0.0, RANGE) for place in _NEIGHBOURS},
    **{f"{place}_relative_speed": (-_MAX_RELATIVE_SPEED, _MAX_RELATIVE_SPEED) for place in _NEIGHBOURS},
    "left_occupied": (0.0, 1.0),  # 1 while a car is alongside
    "right_occupied": (0.0, 1.0),
    "y": (0.0, ROAD_WIDTH),  # from the left edge of the road
    "heading": (-_MAX_HEADING, _MAX_HEADING),  # positive to the right
    "speed": (MIN_SPEED, _MAX_SPEED),
}
FRONT_GAP = list(BOUNDS).index("front_gap")

DERIVED: dict[str, str] = {
    "headway": "front_gap",
    "lane": f"clip(floor(y / {LANE_WIDTH:g}), 0, {LANES - 1})",  # 0 is the leftmost
    "lane_offset": f"y - {LANE_WIDTH:g} * (lane + 0.5)",
    "lateral_speed": "speed * sin(heading)",
    "y_next": "y + lateral_speed",  # one second from now
    "lane_offset_next": "lane_offset + lateral_speed",
    # How fast each gap shrinks; 0 if it grows.
    **{f"{place}_closing": f"max(-{place}_relative_speed, 0)" for place in _NEIGHBOURS[:3]},
    **{f"{place}_closing": f"max({place}_relative_speed, 0)" for place in _NEIGHBOURS[3:]},
}

_EMPTY_ROAD = [RANGE] * 6 + [0.0] * 8
# From each lane, the lanes in view: (0 left, 1 own or 2 right; the y of its centre).
_IN_VIEW = [
    [(other - lane + 1, other * LANE_WIDTH) for other in range(LANES) if abs(other - lane) <= 1]
    for lane in range(LANES)
]


def sense(cars: Sequence[Car]) -> list[float]:
    """The features of `cars[0]`, in the order of BOUNDS."""
    pilot = cars[0]
    reading = _EMPTY_ROAD.copy()
    lanes = _IN_VIEW[pilot.lane]
    for car in cars[1:]:
        ahead = car.x - pilot.x
        gap = abs(ahead) - CAR_LENGTH
        if gap >= RANGE:
            continue
        for side, centre in lanes:
            if -LANE_REACH <= car.y - centre <= LANE_REACH:
                slot = side if ahead >= 0.0 else side + 3
                if gap < reading[slot]:
                    reading[slot] = gap if gap > 0.0 else 0.0
                    reading[slot + 6] = clip(
                        car.speed - pilot.speed, -_MAX_RELATIVE_SPEED, _MAX_RELATIVE_SPEED
                    )
                if gap <= 0.0 and side != 1:
                    reading[12 + side // 2] = 1.0
    reading += (
        clip(pilot.y + LANE_WIDTH / 2, 0.0, ROAD_WIDTH),
        clip(pilot.heading, -_MAX_HEADING, _MAX_HEADING),
        clip(pilot.speed, MIN_SPEED, _MAX_SPEED),
    )
    return reading
