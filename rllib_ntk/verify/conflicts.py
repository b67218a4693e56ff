"""Can a rule or region lose a conflict? Where it cannot, the guard holds it at every state, by construction.

Which conditions fire is searched by branch and bound, with interval arithmetic, twice over. First each quantity
that is compared counts as free: that adds cases and so stays sound, and settles `lean > 0.1` against `lean < -0.1`
however `lean` is made. Then the features themselves are searched, which also finds a state.
"""

from collections import defaultdict, deque
from time import monotonic
from typing import NamedTuple

import numpy as np

from rllib_ntk.constraints.priority import least_conflict
from rllib_ntk.expressions.expression import Program
from rllib_ntk.expressions.graph import Graph, Node
from rllib_ntk.expressions.operations import COMPARISONS, LARGE
from rllib_ntk.policy.policy import Policy

DRAWS = 4096
MAX_BOXES = 20_000


class Conflict(NamedTuple):
    """Neither `excluded` nor with a `state`, it is an open question."""

    excluded: bool
    state: np.ndarray | None = None
    rivals: tuple[int, ...] = ()  # the conditions that it loses to there


def find_conflict(policy: Policy, index: int, deadline: float) -> Conflict:
    """For the condition at `index`, over the policy's domain.

    Where a `require` or the environment's mask acts on the same part of the action, none is ever excluded.
    """
    found = _among_conditions(policy, index, deadline)
    return found._replace(excluded=found.excluded and not policy.guard.contested[index])


def _among_conditions(policy: Policy, index: int, deadline: float) -> Conflict:
    problem = policy.problem
    if not _rivals(policy, index, np.ones(index + 1, bool)):
        return Conflict(True)
    graph, roots = (
        problem.conditions[0].test.graph,
        [each.test.root for each in problem.conditions[: index + 1]],
    )
    free, free_roots = _with_free_comparisons(graph, roots)
    anywhere = np.full(len(free.narrow), LARGE)
    if _Search(policy, index, free, free_roots, real=False).run(-anywhere, anywhere, deadline).excluded:
        return Conflict(True)
    low, high = np.clip(policy.domain, -LARGE, LARGE)
    return _Search(policy, index, graph, roots, real=True).run(low, high, deadline)


def _rivals(policy: Policy, index: int, fired: np.ndarray) -> tuple[int, ...]:
    """A least set of the earlier ones in `fired` that cannot hold with it. Empty if they all can."""
    members = [*np.flatnonzero(fired[:index]).tolist(), index]
    conflict = least_conflict([policy.problem.conditions[i] for i in members[::-1]])
    return tuple(sorted(members[-1 - position] for position in conflict if position))


def _with_free_comparisons(graph: Graph, roots: list[int]) -> tuple[Graph, list[int]]:
    """The same logic over new features: one for each quantity that meets a constant, or pair that meet each other."""
    free, moved = Graph(np.zeros(len(graph.nodes), bool)), {}
    subjects: dict[tuple[int, ...], int] = {}
    for position, node in enumerate(graph.nodes[: max(roots) + 1]):
        if node.op in COMPARISONS:
            varying = tuple(sorted(arg for arg in node.args if graph.value(arg) is None))
            subject = free.add(Node("obs", value=subjects.setdefault(varying, len(subjects))))
            # Two quantities are compared through their difference.
            sides = [
                subject if arg == varying[0] else free.constant(graph.value(arg) or 0.0) for arg in node.args
            ]
            moved[position] = free.apply(node.op, *sides)
        elif node.op == "constant":
            moved[position] = free.constant(node.value)
        elif node.truth and node.args and all(arg in moved for arg in node.args):
            moved[position] = free.apply(node.op, *(moved[arg] for arg in node.args))
    free.narrow = free.narrow[: max(len(subjects), 1)]
    return free, [moved[root] for root in roots]


class _Search:
    """Over boxes of the graph's features, which are the policy's own if `real`."""

    def __init__(self, policy: Policy, index: int, graph: Graph, roots: list[int], real: bool) -> None:
        self.policy, self.index, self.real, self.program = policy, index, real, Program(graph, roots)
        self.reads = [Program(graph, [root]).columns for root in roots]
        self.opaque = np.array([callable(each.when) for each in policy.problem.conditions[: index + 1]])
        layout = policy.problem.observations
        self.whole = layout.whole if real else np.zeros(len(graph.narrow), bool)
        self.dtype = layout.dtype if real else np.dtype(np.float64)
        self.thresholds: dict[int, set[float]] = defaultdict(set)
        for node in graph.nodes:
            for side, other in (node.args, node.args[::-1]) if node.op in COMPARISONS else ():
                if graph.nodes[side].op == "obs" and graph.value(other) is not None:
                    self.thresholds[graph.nodes[side].value].add(graph.value(other))

    def run(self, low: np.ndarray, high: np.ndarray, deadline: float) -> Conflict:
        if self.real and (found := self._try(self._draws(low, high))):
            return found
        boxes, settled = deque([(low, high)]), True
        for _ in range(MAX_BOXES):
            if not boxes or monotonic() > deadline:
                break
            low, high = boxes.popleft()
            must, may = np.array(self.program.on_intervals(low[None], high[None]))[:, :, 0].T
            must = must & ~self.opaque
            if not may[-1] or not (rivals := _rivals(self.policy, self.index, may)):
                continue
            if (must == may).all() and self._kept(may)[self.index]:
                continue  # its rival has itself lost to another
            if self.real and (found := self._try(self._middle(low, high)[None])):
                return found
            doubtful = [i for i in (self.index, *rivals, *range(self.index)) if may[i] and not must[i]]
            halves = next(filter(None, (self._split(low, high, self.reads[i]) for i in doubtful)), [])
            if not (halves or self.real):
                return Conflict(False)
            boxes.extend(halves)
            settled &= bool(halves)
        return Conflict(settled and not boxes)

    def _kept(self, fired: np.ndarray) -> np.ndarray:
        padded = np.pad(fired, (0, len(self.policy.problem.conditions) - len(fired)))
        return self.policy.guard.kept(padded[None])[0]

    def _try(self, states: np.ndarray) -> Conflict | None:
        fired = self.policy.problem.fired(states)
        fired[:, self.index + 1 :] = False
        states, fired = states[fired[:, self.index]], fired[fired[:, self.index]]
        for state, kept in zip(states, self.policy.guard.kept(fired), strict=True):
            if not kept[self.index]:
                return Conflict(False, state, _rivals(self.policy, self.index, kept))
        return None

    def _draws(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Uniform where a feature is bounded, and otherwise about where the network expects it."""
        rng, (mean, scale) = np.random.default_rng(self.index), self.policy.scaling
        shape = max(1, min(DRAWS, 1_000_000 // len(low))), len(low)
        draws = np.where(
            high - low < LARGE, rng.uniform(low, high + self.whole, shape), rng.normal(mean, 2 * scale, shape)
        )
        return np.where(self.whole, np.floor(draws), draws).clip(low, high).astype(self.dtype)

    def _middle(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Half way, on a scale that is linear near 0 and gets across an unbounded range in a few steps."""
        middle = np.where(high - low < 1e6, (low + high) / 2, np.clip(0, low, high))
        middle = np.where((high - low >= 1e6) & (low >= 0), np.minimum(2 * low + 1, (low + high) / 2), middle)
        middle = np.where(
            (high - low >= 1e6) & (high <= 0), np.maximum(2 * high - 1, (low + high) / 2), middle
        )
        return np.where(self.whole, np.floor(middle), middle).astype(self.dtype)

    def _split(
        self, low: np.ndarray, high: np.ndarray, features: np.ndarray
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Into what lies below, at and above a threshold of one of `features`, or else the widest one's middle."""
        features = features[low[features] < high[features]]
        cuts = [
            (feature, at)
            for feature in features.tolist()
            for threshold in sorted(self.thresholds[feature])
            if low[feature] <= (at := self._nearest(feature, threshold)) <= high[feature]
        ]
        if not cuts and self.real and len(features):
            widest = features[np.argmax((high - low)[features] / self.policy.scaling[1][features])]
            cuts = [(widest, float(self._middle(low, high)[widest]))]
        if not cuts:
            return []
        feature, at = cuts[len(cuts) // 2]
        kind = np.float32 if self.real and self.policy.problem.observations.narrow[feature] else np.float64
        below, above = (
            (at - 1, at + 1)
            if self.whole[feature]
            else (np.nextafter(kind(at), kind(end)) for end in (-np.inf, np.inf))
        )
        parts = []
        for least, most in (low[feature], below), (at, at), (above, high[feature]):
            if least <= most:
                parts.append((low.copy(), high.copy()))
                parts[-1][0][feature], parts[-1][1][feature] = least, most
        return parts

    def _nearest(self, feature: int, value: float) -> float:
        """The nearest value that the feature can have."""
        if self.whole[feature]:
            return float(np.floor(value))
        return (
            float(np.float32(value))
            if self.real and self.policy.problem.observations.narrow[feature]
            else value
        )
