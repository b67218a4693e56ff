"""Ask how a policy would learn, without changing it: the first paper's analysis.

Each function takes a policy from `load_policy` and raw observations, and describes the bare network. Actions
are the environment's own values; results have one column for each, in order. A step is the paper's: plain
gradient ascent on Σ return · log π(action | observation), with the returns exactly as given.
"""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from rllib_ntk.analysis import dynamics
from rllib_ntk.errors import InputError
from rllib_ntk.policy.policy import Policy
from rllib_ntk.verify.bound_propagation import layers_of

__all__ = ["Stability", "kernel", "lipschitz", "lyapunov", "policy_change"]

MAX_KERNEL_NUMBERS = 200_000_000


class Stability(NamedTuple):
    """The result of `lyapunov`."""

    rate: float  # dV/de, for V = ½ Σ π(a | s)² over the batch
    stable: bool  # rate ≤ 0


def kernel(policy: Policy, observations: Any, others: Any = None) -> np.ndarray:
    """[n, m, actions, actions]: how training on action b at `others[j]` moves action a at `observations[i]`."""
    left = _inputs(policy, observations)
    right = left if others is None else _inputs(policy, others)
    if len(left) * len(right) * policy.problem.actions.size**2 > MAX_KERNEL_NUMBERS:
        raise InputError(
            f"the kernel between {len(left):,} and {len(right):,} observations would hold over "
            f"{MAX_KERNEL_NUMBERS:,} numbers. Give fewer at a time."
        )
    return dynamics.kernel_blocks(policy.network.mlp, policy.head.cell_logits, left, right).cpu().numpy()


def policy_change(
    policy: Policy, observations: Any, actions: Any, returns: Any, at: Any = None, lr: float = 1.0
) -> np.ndarray:
    """[len(at), actions]: the first-order change in probability from one step of size `lr` on this batch.

    `at` may be any observations (Theorem 3). By default it is the batch's own (Theorems 1 and 2).
    """
    inputs, _, gradient = _batch(policy, observations, actions, returns)
    asked = inputs if at is None else _inputs(policy, at)
    return (
        lr
        * dynamics.policy_change(policy.network.mlp, policy.head.cell_logits, asked, gradient).cpu().numpy()
    )


def lyapunov(policy: Policy, observations: Any, actions: Any, returns: Any) -> Stability:
    """Remark 2's test of whether a step on this batch is locally stable."""
    batch = _batch(policy, observations, actions, returns)
    rate = dynamics.lyapunov_rate(policy.network.mlp, policy.head.cell_logits, *batch)
    return Stability(rate, rate <= 0)


def lipschitz(policy: Policy) -> np.ndarray:
    """[actions]: no probability changes by more than this per unit of Euclidean distance between observations.

    Distance is in the environment's units, over the continuous features, with the categorical ones fixed.
    """
    _require_discrete(policy)
    layers = layers_of(policy.network.mlp)
    if layers is None or policy.architecture.rbf:
        raise InputError(
            "a Lipschitz bound needs linear layers with ReLU or tanh between them, and no rbf. "
            "Train with algorithm.hidden in place of algorithm.network or algorithm.rbf."
        )
    return dynamics.lipschitz_bounds(layers, policy.network.encoder.scale).cpu().numpy()


def _require_discrete(policy: Policy) -> None:
    if not policy.problem.actions.single:
        raise InputError("the analysis is of action probabilities, so it needs a Discrete action space.")


def _inputs(policy: Policy, observations: Any) -> Tensor:
    _require_discrete(policy)
    flat = policy.problem.observations.flatten_batch(observations)
    if not len(flat):
        raise InputError("there are no observations. Give at least one.")
    return policy.network.encoder(policy.tensor(flat))


def _batch(policy: Policy, observations: Any, actions: Any, returns: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The network's inputs, the actions' columns, and the policy gradient."""
    inputs, layout = _inputs(policy, observations), policy.problem.actions
    columns = _numbers("actions", actions, len(inputs)) - layout.start
    if (unknown := ~np.isin(columns, np.arange(layout.size))).any():
        raise InputError(
            f"actions: {columns[unknown][0] + layout.start:g} is not an action. "
            f"Use whole numbers from {layout.start} to {layout.start + layout.size - 1}."
        )
    taken, gains = policy.tensor(columns).long(), policy.tensor(_numbers("returns", returns, len(inputs)))
    return (
        inputs,
        taken,
        dynamics.policy_gradient(policy.network.mlp, policy.head.cell_logits, inputs, taken, gains),
    )


def _numbers(name: str, values: Any, count: int) -> np.ndarray:
    fix = f"Give one finite number for each of the {count} observations."
    try:
        numbers = np.array(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name}: {error}. {fix}") from None
    if numbers.shape != (count,):
        raise InputError(f"{name} has shape {numbers.shape}. {fix}")
    if not np.isfinite(numbers).all():
        raise InputError(f"{name} holds {numbers[~np.isfinite(numbers)][0]}. {fix}")
    return numbers
