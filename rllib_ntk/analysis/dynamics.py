"""How a policy gradient step moves the policy: the first paper's Theorems 1 to 3 and Remarks 2 and 6.

With π the action probabilities, Θ(s, s′) = ∂π(s)/∂θ · ∂π(s′)/∂θᵀ and Γ the batch's returns, each at the
action taken, gradient ascent on Σ G log π(a | s) moves the policy at any state s₀, visited or not, at the rate

    dπ(s₀)/de = Θ(s₀, s) Π⁻¹ Γ,    Π = diag π(s).

That is ∂π(s₀)/∂θ times the policy gradient, so only `kernel_blocks` forms a kernel. Results are float64.
"""

import torch
from torch import Tensor, nn

from rllib_ntk.core.kernel import Tangent, linearise
from rllib_ntk.core.rows import CellLogits
from rllib_ntk.verify.bound_propagation import Layer


def probability_tangents(network: nn.Module, cell_logits: CellLogits, inputs: Tensor) -> list[Tangent]:
    """One for each action."""

    def tangent(action: int) -> Tangent:
        return linearise(network, inputs, lambda outputs: cell_logits(outputs).double().softmax(1)[:, action])

    with torch.no_grad():
        actions = cell_logits(network(inputs[:1])).shape[1]
    return [tangent(action).map(Tensor.double) for action in range(actions)]


def kernel_blocks(network: nn.Module, cell_logits: CellLogits, left: Tensor, right: Tensor) -> Tensor:
    """[n, m, actions, actions]: entry (i, j, a, b) is ∂π(a | left[i])/∂θ · ∂π(b | right[j])/∂θ."""
    rows, columns = (probability_tangents(network, cell_logits, inputs) for inputs in (left, right))
    return torch.stack([torch.stack([row.kernel(column) for column in columns], 2) for row in rows], 2)


def policy_gradient(
    network: nn.Module, cell_logits: CellLogits, inputs: Tensor, actions: Tensor, returns: Tensor
) -> Tensor:
    """Σ G ∂log π(a | s)/∂θ, flat."""
    tangent = linearise(
        network, inputs, lambda outputs: cell_logits(outputs).log_softmax(1).gather(1, actions[:, None])[:, 0]
    )
    return tangent.map(Tensor.double).weight_change(returns.double())


def policy_change(network: nn.Module, cell_logits: CellLogits, inputs: Tensor, direction: Tensor) -> Tensor:
    """[n, actions]: the rate at which π changes as the weights move along `direction`."""
    tangents = probability_tangents(network, cell_logits, inputs)
    return torch.stack([tangent.along(direction) for tangent in tangents], 1)


def lyapunov_rate(
    network: nn.Module, cell_logits: CellLogits, inputs: Tensor, actions: Tensor, direction: Tensor
) -> float:
    """dV/de = πᵀ dπ/de for V = ½ πᵀπ over the batch's own state-action pairs (Eq. 16)."""
    tangent = linearise(
        network, inputs, lambda outputs: cell_logits(outputs).softmax(1).gather(1, actions[:, None])[:, 0]
    ).map(Tensor.double)
    return float(tangent.values @ tangent.along(direction))


def lipschitz_bounds(layers: list[Layer], input_scale: Tensor) -> Tensor:
    """[actions]: L with |π(a | x) − π(a | x′)| ≤ L ‖x − x′‖₂, where the first inputs are x / `input_scale`.

    ∂π_a = π_a (1 − π_a) Σ_j q_j ∂(z_a − z_j) for a distribution q over the other actions, so L is a quarter
    of the largest Lipschitz constant of a z_a − z_j. Every activation's slope lies in [0, 1], which is
    ½ ± ½: the last hidden layer is bounded that way, and those before it by their spectral norms.
    """
    weights = [layer.weight for layer in layers]
    weights[0] = weights[0][:, : len(input_scale)] / input_scale
    *hidden, last = weights
    norms = [float(torch.linalg.matrix_norm(weight, 2)) if weight.numel() else 0.0 for weight in hidden]
    earlier = torch.tensor(norms[:-1], dtype=torch.float64).prod()

    def steepest(action: Tensor) -> Tensor:
        leads = action - last
        if not hidden:
            return leads.norm(dim=1).max()
        wobble = torch.minimum(leads.norm(dim=1) * norms[-1], leads.abs() @ hidden[-1].norm(dim=1))
        return earlier * (((leads @ hidden[-1]).norm(dim=1) + wobble) / 2).max()

    return torch.stack([steepest(action) for action in last]) / 4
