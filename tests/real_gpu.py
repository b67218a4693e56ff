"""A real GPU, for the tests that otherwise use the pretended one."""

import warnings
from collections import Counter
from contextlib import ExitStack

import pytest
import torch

from rllib_ntk.rllib.learner import without_tf32

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


class RealGpu(ExitStack):
    """Counts the waits that torch itself reports, by file and line."""

    def __init__(self):
        super().__init__()
        self.waits = Counter()

    def holds(self, tensor):
        return tensor.is_cuda

    def __enter__(self):
        self.enter_context(without_tf32())
        self.enter_context(warnings.catch_warnings(action="always"))
        warnings.showwarning = self._count
        torch.cuda.set_sync_debug_mode("warn")
        self.callback(torch.cuda.set_sync_debug_mode, "default")
        return self

    def _count(self, message, category, file, line, *_):
        if "synchronizing CUDA operation" in str(message):
            self.waits[file, line] += 1
