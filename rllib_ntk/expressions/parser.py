"""Syntax trees to typed nodes: what names, operators and functions mean in one environment."""

import ast
import math
import re
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any

from rllib_ntk.errors import InputError, hint, in_entry
from rllib_ntk.expressions import syntax
from rllib_ntk.expressions.expression import Expression
from rllib_ntk.expressions.graph import Graph, Node
from rllib_ntk.spaces.actions import ActionLayout
from rllib_ntk.spaces.observations import ObservationLayout
from rllib_ntk.spaces.parts import Path

CONSTANTS = {"pi": math.pi, "true": True, "false": False, "True": True, "False": False}
STEP_NAMES = ("action", "reward", "terminated", "truncated", "info")
MONITORS = ("previous", "steps_since", "so_far")
ARITY = {  # None is two or more
    **dict.fromkeys(("abs", "sign", "floor", "sqrt", "exp", "log", "sin", "cos", "tan", "tanh"), 1),
    **{"atan2": 2, "hypot": 2, "clip": 3, "where": 3, "min": None, "max": None},
    **dict.fromkeys(("sum", *MONITORS), 1),
}
ARITHMETIC = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Mod: "mod", ast.Pow: "pow"}
ORDER = {ast.Lt: ("lt", 1), ast.LtE: ("le", 1), ast.Gt: ("lt", -1), ast.GtE: ("le", -1)}


def _quoted(text: str) -> str:
    return repr(text if len(text) <= 120 else text[:117] + "...")


class Parser:
    """Parses expressions into one shared graph. A feature's name wins over a built-in name."""

    def __init__(
        self, observations: ObservationLayout, actions: ActionLayout, define: Mapping[str, Any] | None = None
    ) -> None:
        self.observations, self.actions, self.graph = observations, actions, Graph(observations.narrow)
        self._features = {name: i for i, name in enumerate(observations.features)}
        self._defined: dict[str, int] = {}
        self.monitor_names: dict[
            Node, str
        ] = {}  # a `memory` node's value is (kind, the node that it watches)
        self._define({name: str(text) for name, text in (define or {}).items()})

    def _define(self, texts: dict[str, str]) -> None:
        trees = {}
        for name, text in texts.items():
            if name in self._features:
                raise InputError(f"define: {name!r} is already a feature. Choose another name.")
            with in_entry(f"define: {name}: {_quoted(text)}"):
                trees[name] = syntax.read(text)
        needs = {name: sorted(syntax.variables(tree) & trees.keys()) for name, tree in trees.items()}
        try:
            order = list(TopologicalSorter(needs).static_order())
        except CycleError as error:
            cycle = " -> ".join(reversed(error.args[1]))
            raise InputError(f"define: {cycle} is a cycle. Write one of them in terms of features.") from None
        self._known = [*self._features, *texts, "obs", "pi", "true", "false", *STEP_NAMES]
        for name in order:
            with in_entry(f"define: {name}: {_quoted(texts[name])}"):
                self._defined[name] = self._node(trees[name])

    def parse(self, text: str, truth: bool = False, step: bool = False, action: bool = False) -> Expression:
        """``truth`` demands a condition. ``step`` lets it see the action, reward and info; ``action``, that alone."""
        with in_entry(_quoted(text)):
            tree = syntax.read(text)
            expression = Expression(text, self.graph, self._truth(tree) if truth else self._node(tree))
            for node in () if step else expression.program.step_inputs:
                if node.op == "action" and not action:
                    raise InputError(
                        "action is not chosen yet, so only `require` or a budget can use it. Use features, or "
                        "previous(action)."
                    )
                if node.op != "action":
                    name = self.monitor_names.get(node, node.op.removesuffix("_is"))
                    raise InputError(
                        f"{name} is known only after a step, so only a budget can use it. Use features."
                    )
        return expression

    def by_position(self, entries: Mapping[str, Any]) -> dict[int, Any]:
        """The values of ``at`` or ``within``, keyed by flat position instead of by name."""
        found = {}
        for key, value in entries.items():
            if (position := self._position(key)) in found:
                raise InputError(f"{key!r} names {self.observations.names[position]} again. Give it once.")
            found[position] = value
        return found

    def _position(self, key: str) -> int:
        if key in self._features:
            return self._features[key]
        if key.isdecimal():
            key = f"obs[{key}]"
        node = self.graph.nodes[self.parse(key).root]
        if node.op != "obs":
            raise InputError(
                f"{key!r} is derived, not an entry of the observation. Put it in a 'when' instead."
            )
        return int(node.value)

    def _node(self, tree: ast.expr) -> int:
        match tree:
            case ast.Constant(value=float(value)):
                return self.graph.constant(value)
            case ast.Constant(value=str(value)):
                raise InputError(f"the text {value!r} can only be compared, as in info.outcome == 'success'.")
            case ast.Name() | ast.Attribute() | ast.Subscript():
                return self._variable(*self._path(tree))
            case ast.UnaryOp(op=ast.Not()):
                return self.graph.apply("not", self._truth(tree.operand))
            case ast.UnaryOp(op=ast.USub()):
                return self.graph.apply("neg", self._number(tree.operand))
            case ast.UnaryOp():
                return self._number(tree.operand)
            case ast.BinOp():
                left, right = self._number(tree.left), self._number(tree.right)
                return self.graph.apply(ARITHMETIC[type(tree.op)], left, right)
            case ast.BoolOp():
                op = "and" if isinstance(tree.op, ast.And) else "or"
                return self.graph.chain(op, [self._truth(value) for value in tree.values])
            case ast.Compare():
                links = zip(tree.ops, pairwise([tree.left, *tree.comparators]), strict=True)
                memo: dict[ast.expr, int] = {}  # a chain's inner operands are used twice, and parsed once
                return self.graph.chain("and", [self._compare(op, *pair, memo) for op, pair in links])
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                return self._call(name, tree.args)
            case ast.Call():
                raise InputError(
                    f"only these functions can be called, by their bare names: {', '.join(ARITY)}."
                )
        raise InputError(
            "a list can only follow 'in', as in 'lane in [0, 1]'. Write decimals with a point: 0.95."
        )

    def _number(self, tree: ast.expr) -> int:
        return self.as_number(self._node(tree))

    def as_number(self, position: int) -> int:
        return self.graph.apply("number", position) if self.graph.nodes[position].truth else position

    def _truth(self, tree: ast.expr) -> int:
        position = self._node(tree)
        node = self.graph.nodes[position]
        if node.truth:
            return position
        layout = self.actions if node.op == "action" else self.observations
        flag = node.op in ("obs", "action") and (layout.low[node.value], layout.high[node.value]) == (0, 1)
        if node.op == "info" or (flag and (node.op == "obs" or self.actions.whole[node.value])):
            return self.graph.apply("ne", position, self.graph.constant(0.0))
        name = tree.id if isinstance(tree, ast.Name) else "x"
        raise InputError(f"a number stands where a truth value is needed. Compare it, as in '{name} > 0'.")

    def _path(self, tree: ast.expr) -> tuple[str, Path]:
        """``obs.key[1, 0]`` as ("obs", ("key", 1, 0))."""
        if isinstance(tree, ast.Name):
            return tree.id, ()
        if not isinstance(tree, ast.Attribute | ast.Subscript):
            raise InputError("only obs, action and info have parts, as in obs[2] or info.cost.")
        name, path = self._path(tree.value)
        if isinstance(tree, ast.Attribute):
            return name, (*path, tree.attr)
        keys = tree.slice.elts if isinstance(tree.slice, ast.Tuple) else [tree.slice]
        return name, (*path, *map(self._key, keys))

    def _key(self, tree: ast.expr) -> int | str:
        if (text := _text(tree)) is not None:
            return text
        value = self.graph.value(self._number(tree))
        if value is None or not value.is_integer():
            raise InputError(
                "an index must be a fixed whole number or a quoted key, as in obs[2] or obs['goal']."
            )
        return int(value)

    def _variable(self, name: str, path: Path) -> int:
        if not path and name in self._features:
            return self.graph.add(Node("obs", value=self._features[name]))
        if not path and name in self._defined:
            return self._defined[name]
        if name == "obs":
            return self.graph.add(Node("obs", value=self.observations.root.locate(path, "obs")))
        if name == "action":
            return self.graph.add(Node("action", value=self.actions.locate(path)))
        if name == "info":
            if not path or not isinstance(path[0], str):
                raise InputError("info needs a key, as in info.cost.")
            return self.graph.add(Node("info", value=path))
        if name not in self._known and name not in CONSTANTS:
            unnamed = "" if self._features else " Name the entries under features, or write obs[0]."
            raise InputError(f"unknown name {name!r}. {hint(name, self._known)}{unnamed}")
        if path:
            raise InputError(f"{name} is one value and has no part {path[0]!r}. Write {name} alone.")
        if name in CONSTANTS:
            return self.graph.constant(CONSTANTS[name])
        return self.graph.add(Node(name, truth=name != "reward"))

    def _compare(self, op: ast.cmpop, left: ast.expr, right: ast.expr, memo: dict[ast.expr, int]) -> int:
        if type(op) in ORDER:
            name, direction = ORDER[type(op)]
            return self.graph.apply(name, *[self._operand(side, memo) for side in (left, right)][::direction])
        options = [right]
        if isinstance(op, ast.In | ast.NotIn):
            if isinstance(right, ast.List | ast.Tuple) and right.elts:
                options = right.elts
            elif not self._is_action(left):
                raise InputError("'in' takes a list, as in 'lane in [0, 1]', or a named set of actions.")
        elif self._is_action(right) or _text(left) is not None:
            left, options = right, [left]
        found = self.graph.chain("or", [self._equals(left, option, memo) for option in options])
        return self.graph.apply("not", found) if isinstance(op, ast.NotEq | ast.NotIn) else found

    def _operand(self, tree: ast.expr, memo: dict[ast.expr, int]) -> int:
        if tree not in memo:
            memo[tree] = self._number(tree)
        return memo[tree]

    def _is_action(self, tree: ast.expr) -> bool:
        if isinstance(tree, ast.Call) and getattr(tree.func, "id", "") == "previous" and len(tree.args) == 1:
            return self._is_action(tree.args[0])
        shadowed = "action" in self._features or "action" in self._defined
        return isinstance(tree, ast.Name) and tree.id == "action" and self.actions.single and not shadowed

    def _equals(self, left: ast.expr, right: ast.expr, memo: dict[ast.expr, int]) -> int:
        graph, subject = self.graph, self._operand(left, memo)
        if self._is_action(left) and (values := self._actions_named(right, memo)):
            return graph.chain("or", [graph.apply("eq", subject, graph.constant(float(v))) for v in values])
        if graph.nodes[subject].op == "info" and (text := _text(right)) is not None:
            return graph.add(Node("info_is", value=(graph.nodes[subject].value, text), truth=True))
        return graph.apply("eq", subject, self._operand(right, memo))

    def _actions_named(self, tree: ast.expr, memo: dict[ast.expr, int]) -> tuple[int, ...]:
        """The actions that the other side of ``action == ...`` names; none if it varies with the state."""
        if isinstance(tree, ast.Name) and (tree.id in self.actions.names or tree.id not in self._known):
            return self.actions.values(tree.id)
        if (text := _text(tree)) is not None:
            return self.actions.values(text)
        value = self.graph.value(self._operand(tree, memo))
        return () if value is None else self.actions.values(f"{value:.15g}")

    def _call(self, name: str, trees: list[ast.expr]) -> int:
        if name not in ARITY:
            raise InputError(f"unknown function {name!r}. {hint(name, ARITY)}")
        if len(trees) != (ARITY[name] or max(2, len(trees))):
            raise InputError(f"{name} takes {ARITY[name] or 'two or more'} argument(s), not {len(trees)}.")
        apply = self.graph.apply
        if name in MONITORS:
            return self._monitor(name, trees[0])
        if name == "sum":
            return self._sum(*self._path(trees[0]))
        if name == "where":
            condition, a, b = self._truth(trees[0]), self._node(trees[1]), self._node(trees[2])
            if self.graph.nodes[a].truth and self.graph.nodes[b].truth:
                return apply("or", apply("and", condition, a), apply("and", apply("not", condition), b))
            return apply("where", condition, self.as_number(a), self.as_number(b))
        args = [self._number(tree) for tree in trees]
        if name == "clip":
            return apply("min", apply("max", args[0], args[1]), args[2])
        if name == "hypot":
            return apply("sqrt", apply("add", apply("square", args[0]), apply("square", args[1])))
        return self.graph.chain(name, args) if ARITY[name] is None else apply(name, *args)

    def _monitor(self, kind: str, tree: ast.expr) -> int:
        watched = self._truth(tree) if kind == "steps_since" else self._node(tree)
        node = Node("memory", value=(kind, self.as_number(watched)))
        self.monitor_names.setdefault(
            node, f"{kind}({re.sub(r'(?<=[0-9])[.]0(?![0-9])', '', ast.unparse(tree))})"
        )
        position = self.graph.add(node)
        is_truth = kind == "previous" and self.graph.nodes[watched].truth
        return self.graph.apply("ne", position, self.graph.constant(0.0)) if is_truth else position

    def _sum(self, name: str, path: Path) -> int:
        layout = self.actions if name == "action" else self.observations
        if name not in ("obs", "action") or not (entries := layout.root.under(path)):
            raise InputError(
                "sum adds up an array of the observation or the action, as in sum(action.orders)."
            )
        return self.graph.chain("add", [self.graph.add(Node(name, value=entry)) for entry in entries])


def _text(tree: ast.expr) -> str | None:
    return tree.value if isinstance(tree, ast.Constant) and isinstance(tree.value, str) else None
