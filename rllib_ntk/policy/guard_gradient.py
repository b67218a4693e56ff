"""The guard inside the loss. It is apart from the guard itself, which `check` runs without torch."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rllib_ntk.core.kl_projection import kl_project, pull_back
from rllib_ntk.policy.guard import ActiveSet, masked_softmax

NEVER = -1e4  # the log-probability of a masked cell; finite, so that 0 · log 0 is 0


def guarded_log_probabilities(logits: Tensor, active_sets: ActiveSet) -> Tensor:
    """log of `guarded`, differentiable in the logits: the guard is part of the policy that the loss sees."""
    (rows,) = np.nonzero(active_sets.kept.any(1))
    allowed, sets = active_sets.allowed[rows], active_sets.sets[rows]
    q = masked_softmax(logits.numpy(force=True)[rows].astype(np.float64), allowed)
    p, tight = kl_project(q, sets, active_sets.targets[rows], active_sets.feasible[rows])
    (changed,) = np.nonzero(tight.any(1) | ~allowed.all(1))
    if not len(changed):
        return logits.log_softmax(1)
    return _Lifted.apply(logits, rows[changed], p[changed], (sets * tight[:, :, None])[changed])


class _Lifted(torch.autograd.Function):
    """A log-softmax whose `rows` are lifted to p, and have the implicit function's gradient."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, rows: np.ndarray, p: np.ndarray, tight_sets: np.ndarray) -> Tensor:
        logp = logits.log_softmax(1).numpy(force=True)
        ctx.lifted = np.exp(logp), rows, p, tight_sets
        logp[rows] = np.log(p, out=np.full_like(p, NEVER), where=p > 0)
        return torch.from_numpy(logp).to(logits.device)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:  # type: ignore[override]
        (softmax, rows, p, tight_sets), given = ctx.lifted, gradient.numpy(force=True)
        pulled = given - softmax * given.sum(1, keepdims=True)
        pulled[rows] = pull_back(given[rows] * (p > 0), p, tight_sets)
        return torch.from_numpy(pulled).to(gradient.device), None, None, None
