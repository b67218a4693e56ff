"""The guard as ONNX nodes: what `ActiveSets` and `kl_project` do row by row, for a whole batch."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from rllib_ntk.constraints.bounds import Bound
from rllib_ntk.constraints.priority import lower_bounds, narrowed, needed
from rllib_ntk.core.kl_projection import MAX_SWEEPS, TOLERANCE, blend, sweep
from rllib_ntk.errors import InputError
from rllib_ntk.policy.guard import Guard, favoured, masked_softmax
from rllib_ntk.runs.export import arrays as xp
from rllib_ntk.runs.export.arrays import Value
from rllib_ntk.runs.export.compatible import compatible_sets

MAX_CONDITIONS = 500


def guarded(guard: Guard, logits: Value, fired: Sequence[Value], legal: Value | None) -> tuple[Value, Value]:
    """The cells' probabilities [n, cells], and which of them a deterministic action may take.

    `fired` has one truth [n] for each condition, or none at all for a guard that is off.
    """
    if len(fired) > MAX_CONDITIONS:
        raise InputError(
            f"constraints: there are {len(fired):,} rules and regions, and at most {MAX_CONDITIONS} can "
            "be exported. Join those that ask for the same thing with 'or'."
        )
    factors = []
    for factor in range(len(guard.cells.factors)):
        scope, members = (
            guard.cells.scope(factor),
            np.flatnonzero(guard.active_sets.factors[: len(fired)] == factor),
        )
        own = [guard.active_sets.bounds[k] for k in members], [fired[k] for k in members.tolist()]
        factors.append(_one_factor(logits[:, scope], *own, None if legal is None else legal[:, scope]))
    probabilities, open_ = map(xp.hstack, zip(*factors, strict=True))
    return probabilities, open_


def _one_factor(
    logits: Value, bounds: list[Bound], fired: list[Value], legal: Value | None
) -> tuple[Value, Value]:
    allowed = xp.zeros_like(logits) == 0 if legal is None else legal
    if all(bound.exact for bound in bounds):
        for bound, fires in zip(bounds, fired, strict=True):
            allowed = narrowed(allowed, ~fires[:, None] | bound.cells, xp)
        return masked_softmax(logits, allowed, xp), allowed
    if (
        legal is not None
    ):  # it matters only through which atoms it empties, so each atom gets a mask that ranks first
        owner = np.unique([bound.cells for bound in bounds], axis=1, return_inverse=True)[1].ravel()
        atoms = owner == np.arange(owner.max() + 1)[:, None]
        bounds = [*(Bound(~atom, 1, False) for atom in atoms), *bounds]
        fired = [*(~(legal & atom).any(1) for atom in atoms), *fired]
    kept, listed = _kept(fired, *compatible_sets(bounds))
    sets, targets = (part.astype(np.float64) for part in lower_bounds(bounds))
    active = kept[:, [i for i, bound in enumerate(bounds) for _ in range(1 + bound.equal)]]
    if legal is not None:  # each atom's share goes to its legal cells
        same = 1.0 * atoms.T @ atoms
        listed = listed @ same * legal / (legal @ same).clip(min=1)
    common = (allowed & (active @ (1 - sets) == 0)).to(xp.float64)
    allowed, size = allowed & (active @ ((1 - sets) * (targets == 1)[:, None]) == 0), common.sum(1)[:, None]
    feasible = xp.where(size > 0, common / size.clip(min=1), listed)
    left = allowed[:, None] * sets, needed(active, sets, targets, allowed) * targets
    p = _kl_project(masked_softmax(logits, allowed, xp), *left, feasible, len(targets))
    return p, favoured(allowed, *left, len(targets), xp)


def _kept(fired: Sequence[Value], table: np.ndarray, witnesses: np.ndarray) -> tuple[Value, Value]:
    """In order of priority, keep each condition that some compatible set holds along with those kept so far."""
    holding = xp.full_like(fired[0], 1)[:, None] * np.ones(len(table)) > 0
    kept = []
    for fires, members in zip(fired, table.T, strict=True):
        within = holding & members
        kept.append(fires & within.any(1))
        holding = xp.where(kept[-1][:, None], within, holding)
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
