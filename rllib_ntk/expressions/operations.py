"""What each operation of the language computes, on the arrays of NumPy or of an ONNX graph.

Every operation gives a finite result for finite arguments: where the mathematics has no value, this
file picks one. There is no branching on data, so an evaluation can be written down as a graph.
"""

import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

LARGE = 1e30  # stands for infinity
TINY = 1e-30  # the least argument of log

COMPARISONS = ("lt", "le", "eq", "ne")
TRUTHS = (*COMPARISONS, "and", "or", "not")

_DECADES = np.array([float(f"1e{power}") for power in range(-15, 7)])
_SHIFTS = np.array([float(10 ** (22 - place)) for place in range(len(_DECADES) + 1)])  # all exact in float64


def as_printed(values: Any, xp: Any = np) -> Any:
    """float32 `values`, held in float64, as the decimals that they print as: 0.7, and not 0.699999988.

    That is the nearest number of seven digits, where it rounds to the same float32. Order is kept.
    """
    if xp is np:
        shift = _SHIFTS[_DECADES.searchsorted(abs(values), "right")]
        short = np.rint(values * shift) / shift
        return np.where(short.astype(np.float32) == values, short, values)
    shift = xp.take(_SHIFTS, (abs(values)[:, None] >= _DECADES).to(xp.float64).sum(1))
    short = xp.round(values * shift) / shift
    return xp.where(short.to(xp.float32).to(xp.float64) == values, short, values)


@cache
def operations(xp: Any) -> dict[str, Callable[..., Any]]:
    """What each operator and function means, on the arrays of the library `xp`."""

    def saturate(a: Any) -> Any:
        return a.clip(-LARGE, LARGE)

    def divide(a: Any, b: Any) -> Any:
        zero = b == 0
        return xp.where(zero, xp.sign(a) * LARGE, saturate(a / xp.where(zero, 1.0, b)))

    def remainder(a: Any, b: Any) -> Any:
        zero = b == 0
        return xp.where(zero, 0.0, a % xp.where(zero, 1.0, b))

    def power(a: Any, b: Any) -> Any:
        return saturate(xp.where((a > 0) | ((a < 0) & (b == xp.floor(b))), a, 0.0) ** b)

    def atan2(y: Any, x: Any) -> Any:
        if xp is np:
            return np.atan2(y + 0.0, x + 0.0)  # adding 0 turns -0 into 0
        # ONNX Runtime has no float64 arctangent. One Newton step from the float32 one gives all its digits.
        ratio = divide(xp.minimum(abs(y), abs(x)), xp.maximum(abs(y), abs(x)))
        rough = xp.atan(ratio.to(xp.float32)).to(xp.float64)
        sin, cos, pi = xp.sin(rough), xp.cos(rough), xp.full_like(ratio, math.pi)
        angle = rough + (ratio * cos - sin) / (cos + ratio * sin)
        angle = xp.where(abs(y) > abs(x), pi / 2 - angle, angle)
        angle = xp.where(x < 0, pi - angle, angle)
        return xp.where(y < 0, -angle, angle)

    def number(truth: Any) -> Any:
        return truth.astype(np.float64) if xp is np else truth.to(xp.float64)

    return {
        "add": operator.add,
        "sub": operator.sub,
        "mul": operator.mul,
        "quotient": operator.truediv,  # by a constant that is not near 0
        "div": divide,
        "mod": remainder,
        "pow": power,
        "square": lambda a: a * a,
        "neg": operator.neg,
        "abs": operator.abs,
        "min": xp.minimum,
        "max": xp.maximum,
        "sign": xp.sign,
        "floor": xp.floor,
        "sqrt": lambda a: xp.sqrt(a.clip(min=0.0)),
        "exp": lambda a: xp.exp(a.clip(max=math.log(LARGE))),
        "log": lambda a: xp.log(a.clip(min=TINY)),
        "sin": xp.sin,
        "cos": xp.cos,
        "tan": lambda a: xp.sin(a) / xp.cos(a),  # ONNX Runtime has no float64 tangent either
        "tanh": xp.tanh,
        "atan2": atan2,
        "where": xp.where,
        "saturate": saturate,
        "number": number,
        "lt": operator.lt,
        "le": operator.le,
        "eq": operator.eq,
        "ne": operator.ne,
        "and": operator.and_,
        "or": operator.or_,
        "not": operator.invert,
    }
