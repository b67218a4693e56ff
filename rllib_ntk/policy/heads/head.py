"""What every action head does."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rllib_ntk.policy.active_sets import ActiveSet
from rllib_ntk.policy.deciding import Draw
from rllib_ntk.spaces.actions import ActionLayout

type OddsBound = tuple[Tensor, Callable[[Tensor], Tensor]]
"""Combinations [n, m, outputs] of the outputs, and a bound on the log-odds that rises with their values [n, m]."""


class Head(nn.Module, ABC):
    """A distribution over actions, given the network's outputs [n, outputs].

    Constraints and the guard know it only by its logits over cells. The guard reweights those, and the head keeps
    its own shape within each cell. A method that takes `xp` runs on that library's arrays: torch's, NumPy's, or
    those that write an ONNX graph.
    """

    noise_size = 0  # how many standard normal numbers a draw takes

    @staticmethod
    @abstractmethod
    def takes(actions: ActionLayout) -> bool:
        """Whether it can act in this space."""

    @abstractmethod
    def cell_logits(self, outputs: Any, xp: Any = torch) -> Any:
        """[n, cells]: the log of each cell's probability, up to a constant for each factor."""

    @abstractmethod
    def draw(self, outputs: np.ndarray, guarded: Any, rng: np.random.Generator, noise: Any) -> Draw:
        """Sample from the cells' `guarded` probabilities [n, factors, width], with `noise` [n, noise_size].

        Where all parts are continuous and nothing restricts them, `guarded` is None.
        """

    @abstractmethod
    def applied(self, actions: np.ndarray) -> np.ndarray:
        """[n, parts]: drawn actions as the environment sees them."""

    @abstractmethod
    def preference(self, outputs: Any, guarded: Any, xp: Any) -> Any:
        """[n, factors, width]: the deterministic action takes the open cell for which this is highest."""

    @abstractmethod
    def at_mode(self, outputs: Any, chosen: Any, xp: Any) -> Any:
        """[n, parts]: the likeliest action within the cells `chosen` [n, factors], as the environment sees it."""

    @abstractmethod
    def evaluate(
        self, outputs: Tensor, actions: Tensor, cells: Tensor, active: ActiveSet | None
    ) -> tuple[Tensor, Tensor]:
        """The log-probabilities [n] of drawn actions, through the guard if `active`, and the summed entropy."""

    @abstractmethod
    def divergence(self, before: Tensor, after: Tensor) -> Tensor:
        """[n]: KL(before ‖ after), for two sets of outputs."""

    @abstractmethod
    def imitation(self, outputs: Tensor, guarded: np.ndarray) -> Tensor:
        """The outputs that come closest, with no guard, to acting as these do with `guarded` [n, cells]."""

    @abstractmethod
    def odds_bound(self, outputs: Tensor, sides: np.ndarray) -> OddsBound:
        """For a proof: how to bound the log-odds of a set from below, tightly near `outputs`. See `Bound.sides`."""

    def to_host(self, outputs: Tensor) -> np.ndarray:
        """The outputs, for the methods that take NumPy's arrays."""
        return outputs.numpy(force=True)

    def can_bound(self, sides: np.ndarray) -> bool:
        """Whether `odds_bound` takes this set."""
        return True

    def regulariser(self, outputs: Tensor) -> Tensor | float:
        """A term for the policy's loss, summed over the rows."""
        return 0.0

    def deviation(self) -> Tensor | float:
        """That of each ordered part of the action, in half-widths."""
        return 0.0

    def set_deviation(self, deviation: float) -> None:
        """For an agent that sets its own exploration."""

    def scale_deviation(self, factors: np.ndarray) -> None:
        """By one factor for each ordered part."""

    def keep_in_range(self) -> None:
        """Called after each gradient step, for a head with weights of its own."""


def categorical_odds_bound(outputs: Tensor, inside: Any, outside: Any) -> OddsBound:
    """For any distribution w on the set, logsumexp(z_set) ≥ w · z + H(w). The w at `outputs` is tight there.

    `inside` and `outside` mark the outputs that are the logits of the set, and of the rest.
    """
    mix = outputs.masked_fill(~torch.as_tensor(inside), -torch.inf).softmax(1)
    entropy = torch.special.entr(mix).sum(1)
    rivals = torch.eye(len(inside), dtype=torch.float64)[outside]
    return mix[:, None] - rivals, lambda leads: entropy - (-leads).logsumexp(1)


def categorical_divergence(before: Tensor, after: Tensor) -> Tensor:
    """KL(before ‖ after) of logits, along the last axis."""
    return (before.softmax(-1) * (before.log_softmax(-1) - after.log_softmax(-1))).sum(-1)
