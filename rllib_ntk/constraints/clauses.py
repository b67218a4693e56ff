"""A `require`, taken apart into clauses that the guard can enforce."""

from collections.abc import Iterator
from typing import NamedTuple

from rllib_ntk.constraints.bounds import Bound
from rllib_ntk.constraints.cells import Cells
from rllib_ntk.errors import InputError
from rllib_ntk.expressions.convexity import Calculus, Curvature
from rllib_ntk.expressions.graph import Node
from rllib_ntk.expressions.operations import LARGE
from rllib_ntk.spaces.actions import Selection

MAX_CLAUSES = 4096
_FORMS = "On continuous parts, bound from above what is built of linear terms, abs, max, hypot and sums of squares."


class Choice(NamedTuple):
    """A truth about the state and discrete parts of the action."""

    rank: int  # of its constraint, in order of priority
    parts: frozenset[int]
    holds: int


class Inequality(NamedTuple):
    """`excess` ≤ 0. It is convex in the continuous parts, and has those `slopes` in them. Ints are nodes."""

    rank: int
    parts: frozenset[int]
    excess: int
    size: int
    slopes: dict[int, int]
    affine: bool
    equal: bool  # it is one side of an equation, so there is no room to keep away from it


def clauses_of(calculus: Calculus, rank: int, root: int, when: int | None) -> list[Choice | Inequality]:
    """For the truth `root`, wherever the truth `when` holds."""
    if when is not None and calculus.varies(when):
        raise InputError(
            "when: it reads a continuous part of the action, so the allowed actions are not convex."
        )
    found = []
    try:
        for clause in _split(calculus, rank, root, when, True):
            found.append(clause)
            if len(found) > MAX_CLAUSES:
                raise InputError(f"it comes to over {MAX_CLAUSES:,} inequalities")
    except InputError as reason:
        raise InputError(f"it is not convex in the action: {reason}. {_FORMS}") from None
    return found


def _split(
    calculus: Calculus, rank: int, root: int, when: int | None, wanted: bool
) -> Iterator[Choice | Inequality]:
    """The clauses which say that `root` is `wanted`."""
    graph, waiting = calculus.graph, [(root, when, wanted)]
    while waiting:
        root, when, wanted = waiting.pop()
        op, args = graph.nodes[root][:2]
        if op == "not":
            waiting.append((args[0], when, not wanted))
        elif op == ("and" if wanted else "or"):
            waiting += [(arg, when, wanted) for arg in args[::-1]]
        elif not calculus.varies(root):
            holds = root if wanted else graph.apply("not", root)
            holds = holds if when is None else graph.apply("or", graph.apply("not", when), holds)
            yield Choice(rank, calculus.parts(holds), holds)
        elif op in ("and", "or"):
            if all(map(calculus.varies, args)):
                raise InputError("it offers a choice between two conditions on continuous parts")
            varying, other = args if calculus.varies(args[0]) else args[::-1]
            other = graph.apply("not", other) if wanted else other
            waiting.append((varying, other if when is None else graph.apply("and", when, other), wanted))
        elif op in ("lt", "le"):
            lesser, greater = args if wanted else args[::-1]
            yield from _inequalities(calculus, rank, lesser, greater, when, False)
        elif op == ("eq" if wanted else "ne"):
            for lesser, greater in args, args[::-1]:
                yield from _inequalities(calculus, rank, lesser, greater, when, True)
        else:
            raise InputError("it excludes single values of a continuous part")


def _inequalities(
    calculus: Calculus, rank: int, lesser: int, greater: int, when: int | None, equal: bool
) -> Iterator[Inequality]:
    """abs and max on the lesser side, and min on the greater, become several, which may each bound one part."""
    graph, waiting = calculus.graph, [(lesser, greater)]
    while waiting:
        lesser, greater = waiting.pop()
        left, right = graph.nodes[lesser], graph.nodes[greater]
        if left.op in ("abs", "max") and calculus.varies(lesser):
            sides = left.args if left.op == "max" else (left.args[0], graph.apply("neg", left.args[0]))
            waiting += [(side, greater) for side in sides]
        elif right.op == "min" and calculus.varies(greater):
            waiting += [(lesser, side) for side in right.args]
        else:
            excess = graph.apply("sub", lesser, greater)
            if Curvature.CONVEX not in (curvature := calculus.curvature(excess)):
                raise InputError("it bounds a curved term from the wrong side")
            gated = excess if when is None else graph.apply("where", when, excess, graph.constant(-LARGE))
            slopes, affine = calculus.slopes(excess), curvature is Curvature.AFFINE
            yield Inequality(rank, calculus.parts(gated), gated, calculus.size(excess), slopes, affine, equal)


def node_of_mask(calculus: Calculus, cells: Cells, selection: Selection, bound: Bound) -> int:
    """The truth that an action obeys a rule's exact `bound` on the set `selection`."""
    graph, terms = calculus.graph, []
    for part, chosen in selection.items():
        action = graph.add(Node("action", value=part))
        if cells.actions.whole[part]:
            values = (cells.actions.low[part] + chosen.nonzero()[0]).tolist()
            terms.append(
                graph.chain("or", [graph.apply("eq", action, graph.constant(value)) for value in values])
            )
            continue
        low, high = (graph.constant(end) if abs(end) < LARGE else None for end in chosen.tolist())
        terms += [graph.apply("le", *sides) for sides in ((low, action), (action, high)) if None not in sides]  # type: ignore[arg-type]
    inside = graph.chain("and", terms or [graph.constant(True)])
    return inside if (cells.select(selection)[0] == bound.cells).all() else graph.apply("not", inside)
