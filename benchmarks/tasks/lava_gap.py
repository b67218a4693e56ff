"""MiniGrid's LavaGap from pixels, with one symbolic feature for its rule to read."""

from typing import Any

import gymnasium
from gymnasium.spaces import Dict, Discrete
from minigrid.wrappers import ImgObsWrapper, RGBImgPartialObsWrapper


def pixels() -> gymnasium.Env:
    """What the agent sees ahead of it, as 56 × 56 × 3 bytes."""
    return ImgObsWrapper(RGBImgPartialObsWrapper(gymnasium.make("MiniGrid-LavaGapS7-v0")))


class LavaGap(gymnasium.ObservationWrapper):
    action_names = ("left", "right", "forward", "pick_up", "drop", "toggle", "done")

    def __init__(self) -> None:
        super().__init__(pixels())
        self.observation_space = Dict(image=self.env.observation_space, lava_ahead=Discrete(2))

    def observation(self, image: Any) -> dict[str, Any]:
        return {"image": image, "lava_ahead": int(self._is_lava(self.unwrapped.front_pos))}

    def step(self, action: Any) -> Any:
        *result, info = super().step(action)
        return *result, info | {"outcome": "died" if self._is_lava(self.unwrapped.agent_pos) else "lived"}

    def _is_lava(self, place: Any) -> bool:
        return getattr(self.unwrapped.grid.get(*place), "type", None) == "lava"
