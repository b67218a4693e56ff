"""The guard as ONNX nodes: what `Guard.active_set` and `kl_project` do row by row, for a whole batch."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from rllib_ntk.constraints.priority import lower_bounds, needed
from rllib_ntk.constraints.problem import Condition
from rllib_ntk.core.kl_projection import MAX_SWEEPS, TOLERANCE, blend, sweep
from rllib_ntk.errors import InputError
from rllib_ntk.policy.guard import masked_softmax
from rllib_ntk.runs.export import arrays as xp
from rllib_ntk.runs.export.arrays import Value
from rllib_ntk.runs.export.compatible import compatible_sets

MAX_CONDITIONS = 500


def guarded(logits: Value, flat: Value, conditions: Sequence[Condition]) -> Value:
    """The guard as a graph: the cells' probabilities [n, cells], from their logits and the flat observations."""
    if len(conditions) > MAX_CONDITIONS:
        raise InputError(
            f"constraints: there are {len(conditions):,} rules and regions, and at most {MAX_CONDITIONS} can "
            "be exported. Join those that ask for the same thing with 'or'."
        )
    fired = [condition.holds_on(flat, xp) for condition in conditions]
    kept, listed = _kept(fired, *compatible_sets(conditions))
    sets, targets = (part.astype(np.float64) for part in lower_bounds(conditions))
    active = kept[:, [i for i, condition in enumerate(conditions) for _ in range(1 + condition.equal)]]

    allowed = active @ ((1 - sets) * (targets == 1)[:, None]) == 0
    common = (active @ (1 - sets) == 0).to(xp.float64)
    size = common.sum(1)[:, None]
    feasible = xp.where(size > 0, common / size.clip(min=1), listed)
    q = masked_softmax(logits, allowed, xp)
    return _kl_project(
        q, allowed[:, None] * sets, needed(active, sets, targets, allowed) * targets, feasible, len(targets)
    )


def _kept(fired: Sequence[Value], table: np.ndarray, witnesses: np.ndarray) -> tuple[Value, Value]:
    """In order of priority, keep each condition that some compatible set holds along with those kept so far."""
    holding = xp.full_like(fired[0], 1)[:, None] * np.ones(len(table)) > 0
    kept = []
    for fires, members in zip(fired, table.T, strict=True):
        narrowed = holding & members
        kept.append(fires & narrowed.any(1))
        holding = xp.where(kept[-1][:, None], narrowed, holding)
    smallest = xp.apply("ArgMax", holding.to(xp.float32), dtype=TensorProto.INT64, axis=1, keepdims=0)
    return xp.column_stack(kept), xp.apply("Gather", witnesses, smallest)


def _kl_project(q: Value, sets: Value, targets: Value, feasible: Value, count: int) -> Value:
    """Rows stop moving as they converge, and the loop ends when all have."""

    def gaps(p: Value) -> Value:
        return targets - (sets * p[:, None]).sum(2)

    def step(p: Value, weights: Value, moving: Value) -> list[Value]:
        moved, updated = sweep(p, [weights[:, i] for i in range(count)], sets, targets, xp)
        raised, gap = xp.column_stack(updated), gaps(moved)
        still = moving & (xp.where(raised > 1 + TOLERANCE, abs(gap), gap) > TOLERANCE).any(1)
        return [still.any(0), xp.where(moving[:, None], moved, p), raised, still]

    short = (gaps(q) > 0).any(1)
    p, _, unsettled = q.tape.repeat(step, MAX_SWEEPS, short.any(0), q, xp.full_like(targets, 1), short)
    return xp.where(unsettled[:, None], blend(p, feasible, sets, targets, xp), p)
