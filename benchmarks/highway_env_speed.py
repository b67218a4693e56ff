"""Steps per CPU-second of the highway pilot, on the fast road and on highway-env's own classes.

Both simulators play the same episodes, resets included.
"""

import time

import numpy as np

from benchmarks.harness import publish
from rllib_ntk.envs.highway.pilot import HighwayPilot

EPISODES = 10
REPEATS = 3


def follow_lane(observation: np.ndarray) -> int:
    """Keep to the lane and behind the car ahead, so that episodes last as long as a trained pilot's."""
    features = dict(zip(HighwayPilot.feature_names, observation.tolist(), strict=True))
    drift = features["y"] % 4 - 2 + features["speed"] * features["heading"]
    wheel = 1 if drift > 0.2 else 3 if drift < -0.2 else 2
    too_close = features["front_gap"] < 20 - 3 * features["front_relative_speed"]
    pedal = 0 if too_close else 3 if features["speed"] < 28 else 2
    return 5 * pedal + wheel


def record_episode(seed: int) -> list[int]:
    env = HighwayPilot()
    observation, info = env.reset(seed=seed)
    actions = []
    while "outcome" not in info:
        actions.append(follow_lane(observation))
        observation, _, _, _, info = env.step(actions[-1])
    return actions


def steps_per_second(simulator: str, episodes: list[list[int]]) -> float:
    env = HighwayPilot(simulator=simulator)
    env.reset()  # imports are not timed
    start = time.process_time()
    for seed, actions in enumerate(episodes):
        env.reset(seed=seed)
        for action in actions:
            env.step(action)
    return sum(map(len, episodes)) / (time.process_time() - start)


def main() -> None:
    episodes = [record_episode(seed) for seed in range(EPISODES)]
    fast, reference = (
        np.median([steps_per_second(simulator, episodes) for _ in range(REPEATS)])
        for simulator in ("fast", "highway-env")
    )
    row = {
        "Fast road": f"{fast:,.0f}",
        "highway-env's classes": f"{reference:,.0f}",
        "Ratio": f"{fast / reference:.0f}x",
    }
    publish("highway-speed", [{"": "Steps per CPU-second"} | row])


if __name__ == "__main__":
    main()
