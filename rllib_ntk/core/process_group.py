"""The learners that share one update. A group of one does no communication."""

from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class ProcessGroup:
    """This learner's place among `size` that hold the same weights and run the same code."""

    rank: int = 0
    size: int = 1

    def shard(self, count: int) -> slice:
        """The rows, out of `count`, that this learner works on. It may be empty."""
        each = -(-count // self.size)
        return slice(min(self.rank * each, count), min((self.rank + 1) * each, count))

    def gather(self, mine: Tensor, count: int) -> Tensor:
        """All `count` rows in order, from each learner's `shard` of them."""
        if self.size == 1:
            return mine
        padded = mine.new_zeros(-(-count // self.size), *mine.shape[1:])
        padded[: len(mine)] = mine
        parts = [torch.empty_like(padded) for _ in range(self.size)]
        dist.all_gather(parts, padded)
        return torch.cat(parts)[:count]

    def sum(self, mine: Tensor) -> Tensor:
        """Add up over the learners, in place. All of them get the same bits."""
        if self.size > 1:
            dist.all_reduce(mine)
        return mine

    def broadcast(self, value: Tensor) -> Tensor:
        """Overwrite `value` with the first learner's."""
        if self.size > 1:
            dist.broadcast(value, src=0)
        return value


SOLO = ProcessGroup()
