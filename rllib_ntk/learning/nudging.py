"""Teach the worst remembered states through the kernel, and leave the policy elsewhere nearly as it is.

The smallest weight change that meets a rule spills over to states where it does not fire. Taken after every
update, that makes the policy deterministic everywhere, and exploration ends. So the QP also gets anchors,
soft rows that hold the same log-odds still at free states, and the step is cut to a small KL divergence.
"""

import numpy as np
import torch
from torch import Tensor

from rllib_ntk.core.projection import SOFT_TOLERANCE, correction
from rllib_ntk.core.rows import Effort, Rows
from rllib_ntk.core.weights import flat_weights, set_weights
from rllib_ntk.learning.lessons import neighbours
from rllib_ntk.learning.teacher import Memory, Teacher

WORST, THINNING = 256, 4  # every fourth of the worst: they come in runs of nearly equal states
SCORED = 1024  # a longer memory is thinned before it is scored, rather than after
ANCHORS = 64
PROBES = 128  # visited states at which the spill is measured, with as many of their neighbours
MAX_SPILL = 5e-3  # mean KL divergence
FLAGGED_WEIGHT = 0.02  # change at flagged states is the purpose, so it hardly counts


@torch.no_grad()
def nudge(
    teacher: Teacher, memory: Memory, visited: np.ndarray, rng: np.random.Generator, effort: Effort
) -> tuple[np.ndarray, np.ndarray]:
    """One round. Returns the condition of each row that was taught, and how hard it pushed."""
    policy, team = teacher.policy, teacher.team
    network, cell_logits = policy.network.mlp, policy.head.cell_logits
    stride = min(THINNING, 1 + len(memory) // SCORED)
    some = slice(rng.integers(stride), None, stride)
    rows, conditions = teacher.worst(memory.states[some], memory.kept[some], WORST // stride)
    odds = rows.score(network, cell_logits, team)
    miss, order = rows.miss(odds).sort(descending=True)
    short = order[miss > SOFT_TOLERANCE]
    if not len(short):
        return conditions[:0], np.zeros(0)
    chosen = short[:: -(-THINNING * len(short) // WORST)]
    probes = visited[rng.integers(len(visited), size=PROBES)]
    probes = rng.permutation(np.concatenate([probes, neighbours(policy, probes, rng)]))
    inputs = policy.network.encoder(policy.tensor(probes))
    flagged = policy.tensor(policy.problem.fired(probes)).any(1)
    anchors = _anchors(teacher, inputs[~flagged][:ANCHORS], rows.cells[chosen])
    joined = Rows.join([rows[chosen], anchors])
    mu, change = correction(
        network, cell_logits, joined, torch.cat([odds[chosen], anchors.target]), effort, team
    )
    share = _take(teacher, change, inputs, torch.where(flagged, FLAGGED_WEIGHT, 1.0))
    return conditions[chosen.cpu().numpy()], share * mu[: len(chosen)].abs().cpu().numpy()


def _anchors(teacher: Teacher, inputs: Tensor, taught: Tensor) -> Rows:
    """The sets of actions that are being taught, in turn, held where they are."""
    policy, yes = teacher.policy, torch.ones(len(inputs), dtype=torch.bool, device=inputs.device)
    rows = Rows(inputs, taught[torch.arange(len(inputs)) % len(taught)], yes.double(), yes, ~yes)
    rows.target[:] = rows.score(policy.network.mlp, policy.head.cell_logits, teacher.team)
    return rows


def _take(teacher: Teacher, change: Tensor, probes: Tensor, weights: Tensor) -> float:
    """Move the weights by the largest share of `change` that spills little enough."""
    network, head = teacher.policy.network.mlp, teacher.policy.head
    start, before, share = flat_weights(network), network(probes), 1.0
    for _ in range(4):
        set_weights(network, start + share * change)
        spill = teacher.team.broadcast((head.divergence(before, network(probes)) * weights).mean()).item()
        if spill <= 1.5 * MAX_SPILL:
            return share
        share *= (MAX_SPILL / spill) ** 0.5  # the divergence is about quadratic in the step
    set_weights(network, start)
    return 0.0
