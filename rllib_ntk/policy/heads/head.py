"""What every action head does."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from rllib_ntk.policy.guard import ActiveSet
from rllib_ntk.spaces.actions import ActionLayout

OddsBound = tuple[Tensor, Callable[[Tensor], Tensor]]
"""Combinations [n, m, outputs] of the outputs, and a bound on the log-odds that rises with their values [n, m]."""


class Draw(NamedTuple):
    """Sampled actions, with the cell and the log-probability of each."""

    actions: np.ndarray  # as the head has them; `to_env` makes them the environment's
    cells: np.ndarray
    logp: np.ndarray


class Head(nn.Module, ABC):
    """A distribution over actions, given the network's outputs [n, outputs].

    Constraints and the guard know it only by its logits over cells. The guard reweights those, and the head keeps
    its own shape within each cell.
    """

    noise_size = 0  # how many standard normal numbers a draw takes

    @staticmethod
    @abstractmethod
    def takes(actions: ActionLayout) -> bool:
        """Whether it can act in this space."""

    @abstractmethod
    def cell_logits(self, outputs: Tensor) -> Tensor:
        """[n, cells]: the log of each cell's probability, up to a constant."""

    @abstractmethod
    def draw(
        self, outputs: Tensor, guarded: np.ndarray | None, rng: np.random.Generator, noise: np.ndarray
    ) -> Draw:
        """Sample, from the cells' `guarded` probabilities if there are such. `noise` is [n, noise_size]."""

    @abstractmethod
    def to_env(self, actions: np.ndarray) -> np.ndarray:
        """Drawn actions as the environment takes them."""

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
    def odds_bound(self, outputs: Tensor, cells: Tensor) -> OddsBound:
        """For a proof: how to bound the log-odds of the set `cells` from below, tightly near `outputs`."""

    @abstractmethod
    def exported(self, outputs: Any, xp: Any) -> tuple[Any, dict[str, Any]]:
        """In an ONNX graph: the cells' logits, and further outputs [n, actions] by name."""

    def regulariser(self, outputs: Tensor) -> Tensor | float:
        """A term for the policy's loss, summed over the rows."""
        return 0.0

    def deviation(self) -> Tensor | float:
        """That of each ordered part of the action, in half-widths."""
        return 0.0

    def set_deviation(self, deviation: float) -> None:
        """For an agent that sets its own exploration."""

    def keep_in_range(self) -> None:
        """Called after each gradient step, for a head with weights of its own."""


def softmax(logits: np.ndarray) -> np.ndarray:
    """Along the second axis."""
    weights = np.exp(logits - logits.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


def choose(probabilities: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """One cell per row, never one of probability 0, and its log-probability."""
    totals = probabilities.cumsum(1)
    cells = (totals < (1 - rng.random((len(totals), 1))) * totals[:, -1:]).sum(1)
    return cells, np.log(probabilities[np.arange(len(cells)), cells])
