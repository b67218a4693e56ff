"""The action as ONNX nodes: what `Decider` does, for a whole batch."""

from typing import Any

import numpy as np

from rllib_ntk.core.normal import log_normal_mass
from rllib_ntk.policy.heads import Product
from rllib_ntk.policy.policy import Policy
from rllib_ntk.runs.export import arrays as xp
from rllib_ntk.runs.export.arrays import Value
from rllib_ntk.runs.export.guarding import guarded

HALVINGS, FURTHEST = 48, 9.0  # the latter in deviations, past the likeliest point of an interval


def acted(
    policy: Policy, outputs: Value, flat: Value, masks: Value | None, sample: bool
) -> tuple[Value, Value]:
    """The cells' probabilities [n, cells], and the action [n, parts]: the deterministic one, or a `sample`."""
    problem, guard, on = policy.problem, policy.guard, policy.guarded
    fired = [condition.holds_on(flat, xp) for condition in problem.conditions if on]
    table: Any = xp.column_stack(fired) if fired else None
    p, open_ = guarded(
        guard, policy.head.cell_logits(outputs, xp), fired, guard.legal(flat, table, masks, on, xp)
    )
    padded, valid = problem.cells.padded(p), problem.cells.valid
    if sample:
        chosen = xp.argmax(
            padded * (1.0 * valid) / -xp.log(xp.uniform_like(padded)), 2
        )  # a race of exponentials
        action = policy.head.at_mode(_drawn(policy, outputs, chosen), chosen, xp)
    else:
        chosen = policy.decider.likeliest(outputs, flat, padded, problem.cells.padded(open_) & valid, xp)
        action = policy.head.at_mode(outputs, chosen, xp)
    return p, guard.mapped(flat, table, masks, action, chosen, xp) if on else action


def _drawn(policy: Policy, outputs: Value, chosen: Value) -> Value:
    """`outputs`, with each mean moved to a draw of its Gaussian within the `chosen` cell, found by bisection."""
    head, actions = policy.head, policy.problem.actions
    if not (isinstance(head, Product) and head.noise_size):
        return outputs
    (mean, std), parts = head.mean_and_std(outputs), np.flatnonzero(actions.is_ordered)
    low, high = ((end[:, parts] - mean) / std for end in policy.problem.cells.box(chosen, xp))
    peak = xp.minimum(xp.maximum(low, 0.0), high)
    low, high = xp.maximum(low, peak - FURTHEST), xp.minimum(high, peak + FURTHEST)
    wanted = log_normal_mass(low, high, xp) + xp.log(xp.uniform_like(low))

    def halve(least: Value, most: Value) -> list[Value]:
        middle = (least + most) / 2
        is_below = log_normal_mass(low, middle, xp) < wanted
        return [
            (least <= most).any(1).any(0),
            xp.where(is_below, middle, least),
            xp.where(is_below, most, middle),
        ]

    noise, _ = outputs.tape.repeat(halve, HALVINGS, (low <= high).any(1).any(0), low, high)
    return xp.hstack(
        [outputs[:, : head.count] + noise * (std / head.half_width), outputs[:, head.count : actions.size]]
    )
