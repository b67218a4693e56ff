"""From a network's outputs to an action, through the guard. It needs no torch, so that `check` can use it."""

from typing import Any, NamedTuple

import numpy as np

from rllib_ntk.constraints.priority import narrowed
from rllib_ntk.constraints.problem import Problem
from rllib_ntk.policy.active_sets import ActiveSet
from rllib_ntk.policy.guard import Guard, Guarded, favoured, guarded


class Draw(NamedTuple):
    """Sampled actions, with the cells [n, factors] and the log-probability of each."""

    actions: np.ndarray  # as the head has them: before clipping, and before the guard maps them
    cells: np.ndarray
    logp: np.ndarray


class Decision(NamedTuple):
    """Actions, and what the guard had to do with them."""

    draw: Draw
    applied: np.ndarray  # [n, parts], as the environment gets them
    fired: np.ndarray  # [n, conditions]
    acted: np.ndarray  # [n]: the guard changed the distribution, or moved the action


class Decider:
    """A head behind a guard. With the guard not `on`, only the environment's own mask is kept to."""

    def __init__(self, guard: Guard, head: Any) -> None:
        self.guard, self.head, self.problem, self.cells = guard, head, guard.problem, guard.cells
        self._points = _doubtful_points(self.problem)

    def distribution(self, outputs: np.ndarray, active: ActiveSet | None) -> Guarded:
        """Over each factor's cells."""
        logits = self.head.cell_logits(outputs, np).astype(np.float64, copy=False)
        return guarded(self.cells.padded(logits), self.cells.valid, active)

    def sample(
        self,
        outputs: np.ndarray,
        flat: np.ndarray,
        masks: Any,
        on: bool,
        rng: np.random.Generator,
        noise: Any = None,
    ) -> Decision:
        """`noise` [n, head.noise_size] is standard normal, and by default independent."""
        return self._mapped(self.draw(outputs, flat, masks, on, rng, noise), flat, masks, on)

    def draw(
        self,
        outputs: np.ndarray,
        flat: np.ndarray,
        masks: Any,
        on: bool,
        rng: np.random.Generator,
        noise: Any = None,
    ) -> Decision:
        """As `sample`, before the guard maps the action."""
        if noise is None and self.head.noise_size:
            noise = rng.standard_normal((len(flat), self.head.noise_size))
        active = self.guard.at(flat, fired := self.problem.fired(flat), masks, on)
        if active is None and self.problem.actions.continuous:
            p, acted = None, np.zeros(len(flat), bool)
        else:
            p, acted = self.distribution(outputs, active)
        draw = self.head.draw(outputs, p, rng, noise)
        return Decision(draw, self.head.applied(draw.actions), fired, acted)

    def mode(self, outputs: np.ndarray, flat: np.ndarray, masks: Any, on: bool) -> Decision:
        """The likeliest action, among those that every bound of over one half favours."""
        active = self.guard.at(flat, fired := self.problem.fired(flat), masks, on)
        (p, acted), open_ = self.distribution(outputs, active), self.cells.valid
        if active is not None:
            sets, targets, _ = active.by_factor()
            open_ = favoured(active.allowed.reshape(-1, p.shape[2]), sets, targets, targets.shape[1]).reshape(
                p.shape
            )
        chosen = self.likeliest(outputs, flat, p, open_)
        applied = self.head.at_mode(outputs, chosen, np)
        return self._mapped(
            Decision(Draw(applied, chosen, np.zeros(len(flat))), applied, fired, acted), flat, masks, on
        )

    def likeliest(self, outputs: Any, flat: Any, p: Any, open_: Any, xp: Any = np) -> Any:
        """[n, factors]: the head's choice among the cells that are `open_`. That and `p` are padded."""
        states, banned = self._points
        if len(states):
            here = (flat[:, None] == states).all(2)
            open_ = narrowed(open_, self.cells.padded(here @ banned == 0), xp)
        return xp.argmax(xp.where(open_, self.head.preference(outputs, p, xp), -np.inf), 2)

    def _mapped(self, decision: Decision, flat: np.ndarray, masks: Any, on: bool) -> Decision:
        if not (on and self.guard.maps):
            return decision
        draw, drawn, fired, acted = decision
        applied = self.guard.mapped(flat, fired, masks, drawn, draw.cells)
        return Decision(draw, applied, fired, acted | (applied != drawn).any(1))


def _doubtful_points(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The points whose bound is over one half, yet does not settle the likeliest action; and the cells outside it."""
    points = problem.points
    flipped = points.equal & (points.target < 0.5)
    target = np.where(flipped, 1 - points.target, points.target)
    wanted, banned = (points.sides == (flipped ^ side)[:, None] for side in (True, False))
    is_clear = (target > (1 - target) * wanted.sum(1)) & (not problem.actions.ordered)
    doubtful = (target > 0.5) & ~is_clear
    states = points.states[doubtful]
    return np.where(problem.observations.narrow, states.astype(np.float32), states), 1.0 * banned[doubtful]


def choose(probabilities: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A cell [n, factors] of each factor, never one of probability 0; and the log-probability [n] of them all."""
    totals = probabilities.cumsum(2)
    cells = (totals >= (1 - rng.random((*totals.shape[:2], 1))) * totals[:, :, -1:]).argmax(2)
    chosen = probabilities.reshape(cells.size, -1)[np.arange(cells.size), cells.ravel()]
    return cells, np.log(chosen).reshape(cells.shape).sum(1)
