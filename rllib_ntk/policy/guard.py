"""The guard: of the distributions that obey every constraint at a state, the closest to the network's.

Methods that take `xp` also run on the values of an ONNX graph.
"""

from typing import Any, NamedTuple

import numpy as np

from rllib_ntk.constraints.cells import connected
from rllib_ntk.constraints.priority import narrowed
from rllib_ntk.constraints.problem import Problem
from rllib_ntk.core.kl_projection import kl_project
from rllib_ntk.policy.active_sets import ActiveSet, ActiveSets
from rllib_ntk.policy.convex_map import ConvexMap
from rllib_ntk.policy.discrete_search import DiscreteSearch

LOGIT_RANGE = 80.0  # a lower logit is raised to this far below the top one, so that it can still be lifted
MASK_TAUGHT_TO = 0.99  # no softmax reaches 1, so a network that gets this far counts as obeying a mask


class Guarded(NamedTuple):
    """The guard's distributions, and where it changed anything."""

    probabilities: np.ndarray  # [n, factors, width]
    acted: np.ndarray  # [n]


class Guard:
    """It masks and reweights cells. What no mask of cells can express, it `maps` the drawn action into.

    `masks` are the environment's [n, values of all discrete parts], and None or empty where there are none.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.cells, cells, required = (
            problem,
            problem.cells,
            problem.cells,
            problem.requirements,
        )
        self.active_sets = ActiveSets(problem.conditions, cells)
        self.kept = self.active_sets.kept
        unmasked = [each.parts for each in required.choices if each not in required.masked]
        self.searches = [
            DiscreteSearch(
                cells, required.graph, parts, [each for each in required.choices if each.parts & set(parts)]
            )
            for parts in connected(set().union(*unmasked), unmasked)
        ]
        self.convex = (
            ConvexMap(problem.actions, required.graph, required.inequalities)
            if required.inequalities
            else None
        )
        self.maps = bool(self.searches or self.convex)
        values = int(problem.actions.counts.sum())
        self._values = np.where((cells.pieces >= 0) & (cells.pieces < values), cells.pieces, values)
        self._parts = (
            None
            if problem.actions.single
            else 1.0 * (cells.piece_part[:values] == np.flatnonzero(problem.actions.whole)[:, None])
        )
        shared = required.parts | set(np.flatnonzero(problem.actions.whole & bool(problem.mask)).tolist())
        self.contested = [not shared.isdisjoint(cells.factors[factor]) for factor in self.active_sets.factors]

    def legal_values(self, flat: Any, masks: Any) -> Any:
        """The environment's masks, wherever they come from. A part that has no legal value may take any."""
        if (masks := self._given(flat, masks)) is None:
            return None
        if self._parts is None:
            return masks | ~masks.any(1)[:, None]
        return masks | ((masks @ self._parts.T == 0) @ self._parts > 0)

    def _given(self, flat: Any, masks: Any) -> Any:
        masks = None if isinstance(masks, np.ndarray) and not masks.shape[1] else masks
        return self.problem.mask.of(flat, masks) if self.problem.mask else masks

    def legal(self, flat: Any, fired: Any, masks: Any, on: bool = True, xp: Any = np) -> Any:
        """bool [n, cells]: what the environment's mask leaves, and the `require`s if the guard is `on`. None is all."""
        legal = self.legal_values(flat, masks)
        if legal is not None and self._parts is not None:
            legal = xp.hstack([legal, legal[:, [0]] | ~legal[:, [0]]])[:, self._values].all(2)
        required = self.problem.requirements
        return required.narrow(flat, fired, legal, xp) if on and required.masked else legal

    def at(self, flat: np.ndarray, fired: np.ndarray, masks: np.ndarray | None, on: bool) -> ActiveSet | None:
        """What to enforce at these states, or None if there is nothing."""
        legal = self.legal(flat, fired, masks, on)
        if legal is None and not (on and fired.any()):
            return None
        return self.active_sets(fired if on else np.zeros_like(fired), legal)

    def mapped(self, flat: Any, fired: Any, masks: Any, actions: Any, chosen: Any, xp: Any = np) -> Any:
        """The nearest actions [n, parts] that meet the `require`s, if possible within the cells `chosen`."""
        for search in self.searches:
            actions = search(flat, fired, actions, self.legal_values(flat, masks), xp)
        if self.convex:
            box = self.cells.box(chosen, xp) if self.cells.cut else None
            if box:  # the discrete parts are settled
                whole = self.problem.actions.whole
                box = xp.where(whole, actions, box[0]), xp.where(whole, actions, box[1])
            actions = self.problem.actions.rounded(self.convex(flat, fired, actions, box, xp), xp)
        return actions

    def audit(
        self,
        flat: np.ndarray,
        fired: np.ndarray,
        masks: np.ndarray | None,
        chosen: np.ndarray,
        applied: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which conditions [n, conditions] held sway, and which of `problem.counted` [n, those] the actions broke.

        A condition also loses where a `require` carried the action out of its set.
        """
        problem, kept = self.problem, fired
        if fired.any():
            kept = self.kept(fired, self.legal(flat, fired, masks))
            if self.maps:
                drawn, taken = self.inside(chosen), self.inside(self.cells.index(applied))
                kept = kept & ((drawn == taken) | (taken & [not each.equal for each in problem.conditions]))
        broken = [problem.requirements.broken(flat, applied) if problem.requirements.names else kept[:, :0]]
        if problem.mask:
            whole = problem.actions.whole
            values = (applied - problem.actions.low)[:, whole].astype(int) + self.cells.first_piece[whole]
            broken.append(~np.take_along_axis(self._given(flat, masks), values, 1).all(1).reshape(-1, 1))
        return kept, np.hstack(broken)

    def inside(self, chosen: np.ndarray) -> np.ndarray:
        """bool [n, conditions]: whether the cells `chosen` [n, factors] are in each one's set."""
        sets = np.array([each.cells for each in self.problem.conditions])
        return sets[np.arange(len(sets)), (chosen + self.cells.starts)[:, self.active_sets.factors]]


def _weights(logits: Any, allowed: Any, xp: Any) -> Any:
    top = xp.amax(xp.where(allowed, logits, -1e300), -1)[..., None]
    return xp.exp(xp.minimum(xp.maximum(logits - top, -LOGIT_RANGE), LOGIT_RANGE))


def masked_softmax(logits: Any, allowed: Any, xp: Any = np) -> Any:
    """The softmax of `logits` [..., cells] over the cells that are `allowed`."""
    weights = _weights(logits, allowed, xp) * allowed
    return weights / weights.sum(-1)[..., None]


def guarded(logits: np.ndarray, valid: np.ndarray, active: ActiveSet | None) -> Guarded:
    """Guard float64 logits [n, factors, width], padded outside `valid`. Where all holds, it is their softmax."""
    if active is None:
        weights = np.exp(
            logits - logits.max(2, keepdims=True, where=valid, initial=-np.inf),
            where=valid,
            out=np.zeros(logits.shape),
        )
        return Guarded(weights / weights.sum(2, keepdims=True), np.zeros(len(logits), bool))
    everything = _weights(logits, active.allowed, np)
    weights = everything * active.allowed
    total = weights.sum(2, keepdims=True)
    p, acted = weights / total, total[:, :, 0] < MASK_TAUGHT_TO * np.einsum("nfw,fw->nf", everything, valid)
    if active.targets.size:
        lifted, tight = kl_project(p.reshape(-1, p.shape[2]), *active.by_factor())
        p, acted = lifted.reshape(p.shape), acted | tight.any(1).reshape(acted.shape)
    return Guarded(p, acted.any(1))


def favoured(allowed: Any, sets: Any, targets: Any, count: int, xp: Any = np) -> Any:
    """The `allowed` cells [n, cells] that lie in each of the `count` sets whose bound is over one half."""
    if xp is np and (common := allowed & (sets + (targets <= 0.5)[:, :, None]).all(1)).any(1).all():
        return common
    for i in range(count):
        allowed = narrowed(allowed, (sets[:, i] > 0) | (targets[:, i] <= 0.5)[:, None], xp)
    return allowed
