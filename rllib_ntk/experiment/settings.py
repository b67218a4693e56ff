"""The `algorithm` section of an experiment: every hyperparameter, with its default."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1, le=10_000_000)]


class Settings(BaseModel):
    """How to learn."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    loss: Literal["ppo", "reinforce", "a2c"] = "ppo"
    enforce: Literal["project", "fictitious_returns", "none"] = "project"
    guard: bool = True
    hidden: list[Count] = [64, 64]
    lr: Positive = 1e-3
    gamma: Share = 0.99
    batch_steps: Count | None = None
    minibatch: Count | None = None
    epochs: Count | None = None
