"""The operations on intervals: each result encloses every value that its arguments can give.

An interval is a pair of arrays (low, high). For a truth that is (must hold, may hold). Correctly rounded
operations are monotone, so their ends need no slack; library functions get a little.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from rllib_ntk.expressions.operations import LARGE, operations

type Interval = tuple[Any, Any]
SLACK = 1e-14  # relative; far above the few units in the last place that a library function may be off
_AT = operations(np)


def _padded(a: Interval) -> Interval:
    return a[0] - SLACK * abs(a[0]), a[1] + SLACK * abs(a[1])


def _choose(condition: Any, a: Interval, b: Interval) -> Interval:
    return np.where(condition, a[0], b[0]), np.where(condition, a[1], b[1])


def _has_zero(a: Interval) -> Any:
    return (a[0] <= 0) & (a[1] >= 0)


def _rising(op: str) -> Callable[..., Interval]:
    return lambda *args: (_AT[op](*(a[0] for a in args)), _AT[op](*(a[1] for a in args)))


def _rising_inexact(op: str) -> Callable[..., Interval]:
    return lambda a: _padded(_rising(op)(a))


def _corners(op: str, a: Interval, b: Interval) -> Interval:
    values = np.broadcast_arrays(*(_AT[op](x, y) for x in a for y in b))
    return np.min(values, axis=0), np.max(values, axis=0)


def _abs(a: Interval) -> Interval:
    return np.maximum(np.maximum(a[0], -a[1]), 0.0), np.maximum(-a[0], a[1])


def _div(a: Interval, b: Interval) -> Interval:
    # A divisor that only touches 0 from above is harmless: x / 0 is the limit from that side.
    return _choose((b[0] < 0) & (b[1] >= 0), (-LARGE, LARGE), _corners("div", a, b))


def _mod(a: Interval, b: Interval) -> Interval:
    ends = _rising("mod")(a, b)
    one_period = (b[0] == b[1]) & (a[1] - a[0] < abs(b[0]) / 2) & (ends[0] <= ends[1])
    return _choose(one_period, ends, (np.minimum(b[0], 0.0), np.maximum(b[1], 0.0)))


def _pow(a: Interval, b: Interval) -> Interval:
    fixed = b[0] == b[1]
    base = _choose(fixed & (b[0] % 2 == 0), _abs(a), a)
    monotone = (base[0] >= 0) | (fixed & ((b[0] > 0) | (base[1] < 0)))
    return _choose(monotone, _padded(_corners("pow", base, b)), (-LARGE, LARGE))


def _passes(a: Interval, phase: float, period: float) -> Any:
    """Whether ``phase + k * period`` may lie in the interval for a whole ``k``."""
    low, high = _padded(((a[0] - phase) / period, (a[1] - phase) / period))
    return np.ceil(low - SLACK) <= high + SLACK


def _wave(op: str, crest: float) -> Callable[..., Interval]:
    def enclose(a: Interval) -> Interval:
        ends = _rising(op)(a)
        low, high = _padded((np.minimum(*ends), np.maximum(*ends)))
        trough, peak = _passes(a, crest + np.pi, 2 * np.pi), _passes(a, crest, 2 * np.pi)
        return np.where(trough, -1.0, low), np.where(peak, 1.0, high)

    return enclose


def _atan2(y: Interval, x: Interval) -> Interval:
    meets_cut = _has_zero(y) & (x[0] <= 0)
    return _padded(_choose(meets_cut, (-np.pi, np.pi), _corners("atan2", y, x)))


def _where(c: Interval, a: Interval, b: Interval) -> Interval:
    return _choose(c[0], a, _choose(c[1], (np.minimum(a[0], b[0]), np.maximum(a[1], b[1])), b))


def _eq(a: Interval, b: Interval) -> Interval:
    return (a[1] <= b[0]) & (b[1] <= a[0]), (a[0] <= b[1]) & (b[0] <= a[1])


def _not(a: Interval) -> Interval:
    return ~a[1], ~a[0]


INTERVAL_OPERATIONS: dict[str, Callable[..., Interval]] = {
    **{
        op: _rising(op)
        for op in ("add", "min", "max", "sign", "floor", "sqrt", "saturate", "number", "and", "or")
    },
    **{op: _rising_inexact(op) for op in ("exp", "log", "tanh")},
    "sub": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "mul": lambda a, b: _corners("mul", a, b),
    "quotient": lambda a, b: _corners("quotient", a, b),
    "div": _div,
    "mod": _mod,
    "pow": _pow,
    "square": lambda a: _rising("square")(_abs(a)),
    "neg": lambda a: (-a[1], -a[0]),
    "abs": _abs,
    "sin": _wave("sin", np.pi / 2),
    "cos": _wave("cos", 0.0),
    "tan": lambda a: _choose(_passes(a, np.pi / 2, np.pi), (-LARGE, LARGE), _rising_inexact("tan")(a)),
    "atan2": _atan2,
    "where": _where,
    "lt": lambda a, b: (a[1] < b[0], a[0] < b[1]),
    "le": lambda a, b: (a[1] <= b[0], a[0] <= b[1]),
    "eq": _eq,
    "ne": lambda a, b: _not(_eq(a, b)),
    "not": _not,
}
