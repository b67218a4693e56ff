"""The guard inside the loss. It is apart from the guard itself, which `check` runs without torch."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rllib_ntk.core.kl_projection import kl_project, pull_back
from rllib_ntk.policy.active_sets import ActiveSet
from rllib_ntk.policy.guard import masked_softmax

NEVER = -1e4  # the log-probability of a masked cell; finite, so that 0 · log 0 is 0
_ABSENT = -1e30


def guarded_log_probabilities(logits: Tensor, valid: np.ndarray, active: ActiveSet | None) -> Tensor:
    """log of `guarded`, differentiable in the logits: the guard is part of the policy that the loss sees."""
    allowed = valid if active is None else active.allowed
    if not allowed.all():
        logits = logits.add(torch.as_tensor((~allowed).view(np.uint8), device=logits.device), alpha=_ABSENT)
    if active is None or not active.targets.any():
        return logits.log_softmax(2)
    flat, (sets, targets, feasible) = logits.flatten(0, 1), active.by_factor()
    (rows,) = np.nonzero(targets.any(1))
    q = masked_softmax(flat.numpy(force=True)[rows].astype(np.float64), allowed.reshape(flat.shape)[rows])
    p, tight = kl_project(q, sets[rows], targets[rows], feasible[rows])
    if not len(changed := np.flatnonzero(tight.any(1))):
        return logits.log_softmax(2)
    return _Lifted.apply(
        flat, rows[changed], p[changed], sets[rows[changed]] * tight[changed, :, None]
    ).view_as(logits)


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
