"""The objectives of policy gradient methods, for each step. All arguments are [n]."""

import torch
from torch import Tensor


def policy_gradient_loss(logp: Tensor, advantages: Tensor) -> Tensor:
    """−A log π(a | s) (Williams, 1992)."""
    return -advantages * logp


def clipped_surrogate_loss(logp: Tensor, old_logp: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """−min(ρ A, clip(ρ, 1 − ε, 1 + ε) A), with ρ = π(a | s) / π_old(a | s) (Schulman et al., 2017)."""
    ratio = (logp - old_logp).clamp(max=20).exp()
    return -torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)


def approximate_kl(logp: Tensor, old_logp: Tensor) -> Tensor:
    """ρ − 1 − log ρ, whose mean under π_old is KL(π_old ‖ π)."""
    return (logp - old_logp).expm1() - (logp - old_logp)
