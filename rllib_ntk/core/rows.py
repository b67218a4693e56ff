"""Bounds on action probabilities at given states, in log-odds: the rows of the kernel and the QP."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor, nn

from rllib_ntk.core.kernel import Tangent, linearise
from rllib_ntk.core.process_group import SOLO, ProcessGroup

type CellLogits = Callable[[Tensor], Tensor]
"""Maps the network's outputs to logits over cells: the actions, or the pieces of a Box action space."""

_ABSENT = -1e30


def log_odds(logits: Tensor, cells: Tensor) -> Tensor:
    """log P(the cells marked 1) − log P(those marked 0). It is close to linear in the weights, and never saturates."""
    inside, rest = (logits.masked_fill(cells != side, _ABSENT).logsumexp(-1) for side in (1, 0))
    return inside - rest


@dataclass(frozen=True)
class Rows:
    """Row i asks that `log_odds` of `cells[i]` at `inputs[i]` be at least, or `equal` to, `target[i]`."""

    inputs: Tensor  # [n, features], as the network takes them
    cells: Tensor  # [n, cells]: 1 in the set, 0 in the rest of its factor, and -1 in other factors
    target: Tensor  # [n], float64
    equal: Tensor  # [n], bool
    hard: Tensor  # [n], bool; a soft row yields where rows pull against each other

    def __len__(self) -> int:
        return len(self.target)

    def __getitem__(self, index: Tensor | slice) -> Rows:
        return Rows(*(getattr(self, field.name)[index] for field in fields(self)))

    def to(self, device: torch.device) -> Rows:
        return Rows(*(getattr(self, field.name).to(device) for field in fields(self)))

    @staticmethod
    def join(parts: Sequence[Rows]) -> Rows:
        return Rows(*(torch.cat([getattr(part, field.name) for part in parts]) for field in fields(Rows)))

    @torch.no_grad()
    def score(self, network: nn.Module, cell_logits: CellLogits, group: ProcessGroup = SOLO) -> Tensor:
        """Every row's log-odds, in float64. Each learner scores its share."""
        mine = group.shard(len(self))
        odds = log_odds(cell_logits(network(self.inputs[mine])), self.cells[mine])
        return group.gather(odds, len(self)).double()

    def linearise(self, network: nn.Module, cell_logits: CellLogits) -> Tangent:
        """In float64, where a singular kernel stays positive semi-definite to within the QP's ridge."""
        tangent = linearise(network, self.inputs, lambda outputs: log_odds(cell_logits(outputs), self.cells))
        return tangent.map(Tensor.double)

    def miss(self, odds: Tensor) -> Tensor:
        """How far each row is from holding, in log-odds. Negative where it holds with room to spare."""
        shortfall = self.target - odds
        return torch.where(self.equal, shortfall.abs(), shortfall)


@dataclass
class SolverStats:
    """What correcting the weights took."""

    rounds: int = 0
    rows: int = 0  # in the largest QP
    kernel_seconds: float = 0.0
    qp_seconds: float = 0.0
    slack: bool = False  # the paper's QP had no usable solution, and its rows were relaxed
