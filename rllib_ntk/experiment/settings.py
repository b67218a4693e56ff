"""The `algorithm` section of an experiment: every hyperparameter, with its default."""

import pkgutil
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, model_validator

Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1, le=10_000_000)]
Widths = Annotated[list[Annotated[int, Field(ge=1, le=65_536)]], Field(max_length=64)]
Schedule = Annotated[
    list[Annotated[list[NonNegative], Field(min_length=2, max_length=2)]],
    Field(min_length=2, max_length=1000),
]

# By name, since reading a file should not wait for torch. To add an agent, subclass `Agent` and list it here.
AGENTS = {
    "ppo": "rllib_ntk.agents.ppo:PPO",
    "off_policy": "rllib_ntk.agents.off_policy:OffPolicy",
    "reinforce": "rllib_ntk.agents.reinforce:Reinforce",
    "a2c": "rllib_ntk.agents.reinforce:ActorCritic",
}

_USUAL: dict[str, Any] = {
    "hidden": [256],
    "scale_inputs": True,
    "initialisation": "uniform_policy",
    "optimizer": "adam",
    "lr": 8e-4,
    "critic_hidden": [64, 64],
    "critic_lr": 5e-3,
    "entropy": 0.0,
    "adaptive_pace": False,
    "epochs": 1,
}
_PLAIN_STEPS = {"lr": 1e-4, "entropy": 0.0, "adaptive_pace": False, "epochs": 1}
_PAPER = {"hidden": [5000], "scale_inputs": False, "initialisation": "pytorch", "optimizer": "sgd"}
_STRICT = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


def _number_or_schedule(number: Any) -> BeforeValidator:
    """The value's own form picks the check, so that a mistake gets one message and not two."""
    adapters = {
        False: TypeAdapter(number, config=ConfigDict(allow_inf_nan=False)),
        True: TypeAdapter(Schedule),
    }

    def checked(value: Any) -> Any:
        is_schedule = isinstance(value, list | tuple)
        value = value if value is None else adapters[is_schedule].validate_python(value)
        if is_schedule and (value[0][0] or any(a[0] >= b[0] for a, b in pairwise(value))):
            raise ValueError("a schedule's steps must start at 0 and rise, as in [[0, 1e-3], [100000, 1e-4]]")
        return value

    return BeforeValidator(checked)


def value_at(setting: float | list[list[float]] | None, env_steps: int) -> float:
    """A schedule runs straight from each pair to the next, and then stays."""
    return float(np.interp(env_steps, *np.transpose(setting)) if isinstance(setting, list) else setting or 0)


class Dual(BaseModel):
    """How the budgets' multipliers move."""

    model_config = _STRICT

    method: Literal["pid", "ascent", "fixed"] = "pid"
    """`pid` is scale-free. `ascent` is projected gradient ascent in the cost's own units. `fixed` never moves."""
    step: Positive = 0.1
    """The dual step size: the integral gain of `pid`, the η of `ascent`."""
    schedule: Literal["constant", "inverse_sqrt", "inverse", "exponential"] = "constant"
    """How the step size falls."""
    half_life: Positive = 100
    """The number of updates after which the schedule has halved the step size."""
    proportional: NonNegative = 1.0
    """The gain of `pid` on the recent violation. It is what stops the multipliers from circling."""
    initial: NonNegative | list[NonNegative] = 0.0
    """Where `ascent` starts and `fixed` stays: one number, or one per budget, in reward per unit of cost."""


class Settings(BaseModel):
    """How to learn. What is left out takes a default that suits `loss` and `enforce`."""

    model_config = _STRICT

    loss: Literal[tuple(AGENTS)] = "ppo"  # type: ignore[valid-type]
    """`off_policy` takes fewer steps and more time. `a2c` is REINFORCE with a learned baseline."""
    enforce: Literal["project", "fictitious_returns", "once", "none"] = "project"
    """`project` is exact, `fictitious_returns` is the paper's method, `once` fits the points at the start only."""
    guard: bool = True
    """Whether rules and regions are enforced on every action, whatever the network says."""

    hidden: Widths | None = None
    """The widths of the policy's hidden layers."""
    activation: Literal["relu", "tanh"] = "relu"
    """The policy's activation."""
    network: str | None = None
    """`module:callable` that builds your own torch network from (inputs, outputs)."""
    rbf: Annotated[int, Field(ge=2, le=1000)] | None = None
    """Replace the inputs by a grid of radial basis functions, this many along each feature."""
    convolutions: bool = True
    """Whether images are read by convolutions. Otherwise they are flattened."""
    scale_inputs: bool | None = None
    """Whether the network standardises its inputs."""
    initialisation: Literal["uniform_policy", "pytorch"] | None = None
    """`uniform_policy` starts with all actions about equally likely."""
    precision: Literal["float32", "float64"] = "float32"
    """The precision of the weights."""
    critic_hidden: Widths | None = None
    """The widths of each critic's hidden layers."""

    optimizer: Literal["adam", "adamw", "rmsprop", "sgd"] | None = None
    """`sgd` takes plain steps on the summed loss, as in the paper. The others clip the mean loss's gradient."""
    lr: Annotated[float | list[list[float]] | None, _number_or_schedule(Positive)] = None
    """The policy's learning rate, or a schedule of [steps, value] pairs."""
    grad_clip: Positive | None = None
    """The largest norm of the policy's gradient. By default 0.5, and none for SGD and `off_policy`."""
    critic_lr: Positive | None = None
    """The critics' learning rate."""
    gamma: Share = 0.99
    """The reward's discount."""
    gae_lambda: Share = 0.95
    """PPO's bias-variance trade-off."""
    clip: Positive = 0.15
    """PPO's clip range."""
    adaptive_pace: bool | None = None
    """Whether `lr` and `clip` shrink while advantages are smaller than they have been."""
    entropy: Annotated[float | list[list[float]] | None, _number_or_schedule(NonNegative)] = None
    """The weight of the entropy bonus, or a schedule of [steps, value] pairs."""
    batch_steps: Count | None = None
    """Steps per update. By default PPO's batch grows as the run goes on, and the other losses take one episode."""
    minibatch: Count | None = None
    """Steps per gradient step."""
    epochs: Annotated[int, Field(ge=1, le=1000)] | None = None
    """Passes over each batch."""
    replay_steps: Annotated[int, Field(ge=1000, le=100_000_000)] = 1_000_000
    """How many of the latest steps `off_policy` learns from, as far as 2 GB hold them."""
    replay_ratio: Annotated[float, Field(gt=0, le=100)] | None = None
    """Its gradient steps for each step taken. By default they fall from 2 to 0.5."""
    warm_up_steps: Annotated[int, Field(ge=0, le=10**9)] | None = None
    """For a policy that is already trained: the steps in which only the critics learn. 10,000 with `start_from`."""

    memory: Count = 20_000
    """How many states flagged by rules and regions the learner keeps."""
    margin: NonNegative = 0.5
    """How far past a rule's or region's bound the network is taught, in log-odds."""
    penalty: NonNegative = 0.0
    """The weight of a loss on the network's shortfall at points, flagged states and their neighbours."""
    region_search: Literal["gradient", "max_deviation", "max_return"] = "gradient"
    """How a region's worst states are found. The last two pick one of 30 fixed states, as in Remark 8."""
    repair_seconds: NonNegative = 60
    """How long the end of a run may spend feeding counterexamples back until its regions are proved."""

    dual: Dual = Dual()
    judge_episodes: Count | None = None
    """Fresh episodes on which the saved policy's budgets are judged. By default, as many as the run can afford."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.enforce == "fictitious_returns" and self.optimizer not in (None, "sgd"):
            raise ValueError(
                f"fictitious_returns predicts a plain gradient step, so it cannot use {self.optimizer}. "
                "Write optimizer: sgd, or enforce: project"
            )
        if self.enforce == "fictitious_returns" and (isinstance(self.lr, list) or self.grad_clip):
            raise ValueError("fictitious_returns predicts a step of one size. Give one lr, and no grad_clip")
        return self

    @property
    def agent(self) -> Any:
        """The class of the agent that `loss` names. This imports torch."""
        return pkgutil.resolve_name(AGENTS[self.loss])

    @property
    def head_start(self) -> int:
        """The steps that schedules count as taken already, so that a trained policy is not made to explore afresh."""
        return 100_000 if self.warm_up_steps else 0

    def resolved(self) -> Self:
        """With the defaults that depend on the method filled in: the agent's, then SGD's, then the paper's."""
        defaults = _USUAL | self.agent.defaults
        if self.enforce == "fictitious_returns" or self.optimizer == "sgd":
            defaults |= _PLAIN_STEPS
        if self.enforce == "fictitious_returns":
            defaults |= _PAPER
        return self.model_copy(
            update={key: value for key, value in defaults.items() if getattr(self, key) is None}
        )
