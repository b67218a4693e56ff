"""The guard inside the loss. It is apart from the guard itself, which `check` runs without torch."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rllib_ntk.core.lifting import pull_back
from rllib_ntk.policy.guard import Plan, guarded

NEVER = -1e4  # the log-probability of a masked cell; finite, so that 0 · log 0 is 0


def guarded_log_probabilities(logits: Tensor, plans: Plan) -> Tensor:
    """log of `guarded`, differentiable in the logits: the guard is part of the policy that the loss sees."""
    logp, rows = logits.log_softmax(1), np.flatnonzero(plans.kept.any(1))
    plans = plans.rows(rows)
    p, tight, _ = guarded(logits.detach().cpu().numpy()[rows].astype(np.float64), plans)
    changed = tight.any(1) | ~plans.allowed.all(1)
    if not changed.any():  # the usual case, once the network has been taught
        return logp
    index = torch.from_numpy(rows[changed]).to(logits.device)
    return logp.index_copy(
        0, index, _Lifted.apply(logits[index], p[changed], (plans.sets * tight[:, :, None])[changed])
    )


class _Lifted(torch.autograd.Function):
    """log p for a p that was lifted from these logits, with the implicit function's gradient."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, p: np.ndarray, tight_sets: np.ndarray) -> Tensor:
        ctx.p, ctx.tight_sets = p, tight_sets
        return torch.from_numpy(np.log(p, out=np.full_like(p, NEVER), where=p > 0)).to(logits)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        pulled = pull_back(gradient.cpu().numpy() * (ctx.p > 0), ctx.p, ctx.tight_sets)
        return torch.from_numpy(pulled).to(gradient), None, None
