"""One thread for a small network. Handing its work to others costs more than it saves, most on a busy machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController
from torch import nn

SMALL_NETWORK = 1_000_000  # weights


@contextmanager
def threads_for(network: nn.Module) -> Iterator[None]:
    """Limits torch and NumPy, and gives them back what they had."""
    if sum(weight.numel() for weight in network.parameters()) >= SMALL_NETWORK:
        yield
        return
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with _pools().limit(limits=1):
            yield
    finally:
        torch.set_num_threads(before)


@cache
def _pools() -> ThreadpoolController:
    """Searching the loaded libraries takes milliseconds."""
    return ThreadpoolController().select(user_api="blas")
