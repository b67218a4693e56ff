"""The guard inside the loss. It is apart from the guard itself, which `check` runs without torch."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rllib_ntk.core.kl_projection import kl_project, pull_back
from rllib_ntk.core.rows import log_odds
from rllib_ntk.policy.active_sets import ActiveSet
from rllib_ntk.policy.guard import masked_softmax
from rllib_ntk.transfers import upload

NEVER = -1e4  # the log-probability of a masked cell; finite, so that 0 · log 0 is 0
_ABSENT = -1e30


def guarded_log_probabilities(logits: Tensor, valid: np.ndarray, active: ActiveSet | None) -> Tensor:
    """log of `guarded`, differentiable in the logits: the guard is part of the policy that the loss sees."""
    allowed = valid if active is None else active.allowed
    if not allowed.all():
        logits = logits.add(upload((~allowed).view(np.uint8), logits.device), alpha=_ABSENT)
    if active is None or not active.targets.any():
        return logits.log_softmax(2)
    if not active.targets[:, :, 1:].any():
        return _lifted_once(logits, active.sets[:, :, 0], active.targets[:, :, 0])
    flat, (sets, targets, feasible) = logits.flatten(0, 1), active.by_factor()
    (rows,) = np.nonzero(targets.any(1))
    q = masked_softmax(flat.numpy(force=True)[rows].astype(np.float64), allowed.reshape(flat.shape)[rows])
    p, tight = kl_project(q, sets[rows], targets[rows], feasible[rows])
    if not len(changed := np.flatnonzero(tight.any(1))):
        return logits.log_softmax(2)
    return _Lifted.apply(
        flat, rows[changed], p[changed], sets[rows[changed]] * tight[changed, :, None]
    ).view_as(logits)


def _lifted_once(logits: Tensor, sets: np.ndarray, targets: np.ndarray) -> Tensor:
    """With at most one bound on a factor, its set's logits rise by the shortfall in log-odds. A GPU need not wait."""
    wanted = upload(targets, logits.device).logit().to(logits.dtype)
    inside = upload(sets > 0, logits.device)
    return logits.addcmul((wanted - log_odds(logits, inside)).relu()[:, :, None], inside).log_softmax(2)


class _Lifted(torch.autograd.Function):
    """A log-softmax whose `rows` are lifted to p, and have the implicit function's gradient."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, rows: np.ndarray, p: np.ndarray, tight_sets: np.ndarray) -> Tensor:
        logp = logits.log_softmax(1).numpy(force=True)
        ctx.lifted = np.exp(logp), rows, p, tight_sets
        logp[rows] = np.log(p, out=np.full_like(p, NEVER), where=p > 0)
        return upload(logp, logits.device)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:  # type: ignore[override]
        (softmax, rows, p, tight_sets), given = ctx.lifted, gradient.numpy(force=True)
        pulled = given - softmax * given.sum(1, keepdims=True)
        pulled[rows] = pull_back(given[rows] * (p > 0), p, tight_sets)
        return upload(pulled, gradient.device), None, None, None
