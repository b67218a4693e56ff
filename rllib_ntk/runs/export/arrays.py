"""An array namespace that computes nothing and writes down an ONNX graph.

Pass this module as `xp` to the code that expressions and the guard run on NumPy and torch. Numbers stay
float64 all the way, which a traced torch program does not promise of its constants.
"""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import count
from types import SimpleNamespace
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, compose, helper, numpy_helper

OPSET = 18
float32, float64, boolean = TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.BOOL


class Tape:
    """The nodes written so far. Constants belong to the outermost graph, where a loop's body sees them."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[Any, TensorProto] = {}
        self._numbers = count()

    def new(self, dtype: int) -> Value:
        return Value(self, f"v{next(self._numbers)}", dtype)

    def value(self, given: Any) -> Value:
        """A Python number becomes float64; an array keeps its type."""
        if isinstance(given, Value):
            return given
        array = np.asarray(given, np.float64 if type(given) is int else None)
        key = array.dtype.str, array.shape, array.tobytes()
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, f"c{len(self.constants)}")
        return Value(self, self.constants[key].name, self.constants[key].data_type)

    def include(self, model: ModelProto, argument: Value, dtype: int) -> Value:
        """Apply another model, of one input and one output."""
        graph = compose.add_prefix_graph(model.graph, f"m{next(self._numbers)}/")
        self.nodes += [helper.make_node("Identity", [argument.name], [graph.input[0].name]), *graph.node]
        self.constants |= {tensor.name: tensor for tensor in graph.initializer}
        return Value(self, graph.output[0].name, dtype)

    def repeat(
        self, body: Callable[..., Sequence[Value]], limit: int, go: Value, *state: Value
    ) -> list[Value]:
        """While `go`, and at most `limit` times: `go, *state = body(*state)`."""
        outer, self.nodes = self.nodes, []
        inputs = [self.new(TensorProto.INT64), self.new(boolean), *(self.new(part.dtype) for part in state)]
        outputs = [apply("Identity", each) for each in body(*inputs[2:])]
        graph = helper.make_graph(self.nodes, "sweep", _declared(inputs, 2), _declared(outputs, 1))
        self.nodes, results = outer, [self.new(part.dtype) for part in state]
        arguments = [self.value(np.int64(limit)), go, *state]
        reads, writes = ([value.name for value in values] for values in (arguments, results))
        self.nodes.append(helper.make_node("Loop", reads, writes, body=graph))
        return results

    def graph(self, arguments: list[Any], results: dict[str, tuple[Value, int, list[Any]]]) -> GraphProto:
        """The whole graph, with `results` of the given names, types and shapes."""
        casts = [
            helper.make_node("Cast", [value.name], [name], to=kind)
            for name, (value, kind, _) in results.items()
        ]
        outputs = [
            helper.make_tensor_value_info(name, kind, shape) for name, (_, kind, shape) in results.items()
        ]
        return helper.make_graph(
            [*self.nodes, *casts], "policy", arguments, outputs, list(self.constants.values())
        )


def _declared(values: Sequence[Value], scalars: int) -> list[Any]:
    return [
        helper.make_tensor_value_info(value.name, value.dtype, [] if i < scalars else None)
        for i, value in enumerate(values)
    ]


def apply(op: str, *arguments: Any, dtype: int | None = None, **attributes: Any) -> Value:
    """One node. Its result has the type of its first argument unless `dtype` is given."""
    tape = next(argument.tape for argument in arguments if isinstance(argument, Value))
    values = [tape.value(argument) for argument in arguments]
    result = tape.new(dtype or values[0].dtype)
    tape.nodes.append(helper.make_node(op, [value.name for value in values], [result.name], **attributes))
    return result


def _function(op: str, dtype: int | None = None) -> Callable[..., Value]:
    return lambda *arguments: apply(op, *arguments, dtype=dtype)


def _folding(function: Callable[..., Value], on_arrays: Any) -> Callable[..., Value]:
    """Where all arguments are constants, there is nothing to write down."""
    return lambda *arguments: (function if any(isinstance(each, Value) for each in arguments) else on_arrays)(
        *arguments
    )


def _arithmetic(op: str) -> tuple[Callable[..., Value], Callable[..., Value]]:
    """An operator and its reflection. As in NumPy, a truth counts as 0 or 1."""

    def operator(*arguments: Any) -> Value:
        truths = [isinstance(argument, Value) and argument.dtype == boolean for argument in arguments]
        return apply(op, *(x.to(float64) if truth else x for x, truth in zip(arguments, truths, strict=True)))

    return operator, lambda a, b: operator(b, a)


class Value:
    """An array in an ONNX graph. NumPy's operators on it add nodes."""

    __array_ufunc__ = None  # so that `array * value` comes here too

    def __init__(self, tape: Tape, name: str, dtype: int) -> None:
        self.tape, self.name, self.dtype = tape, name, dtype

    __add__, __radd__ = _arithmetic("Add")
    __sub__, __rsub__ = _arithmetic("Sub")
    __mul__, __rmul__ = _arithmetic("Mul")
    __truediv__, __rtruediv__ = _arithmetic("Div")
    __matmul__, __rmatmul__ = _arithmetic("MatMul")
    __pow__, __neg__, __abs__ = _function("Pow"), _function("Neg"), _function("Abs")
    __and__, __or__, __invert__ = _function("And"), _function("Or"), _function("Not")
    __rand__, __ror__ = __and__, __or__
    __lt__, __le__ = _function("Less", boolean), _function("LessOrEqual", boolean)
    __gt__, __ge__ = _function("Greater", boolean), _function("GreaterOrEqual", boolean)

    def __eq__(self, other: Any) -> Any:
        return apply("Equal", self, other, dtype=boolean)

    def __ne__(self, other: Any) -> Any:
        return ~(self == other)

    def __mod__(self, other: Value) -> Value:
        """With the divisor's sign, as in Python. ONNX gives it the dividend's."""
        rest = apply("Mod", self, other, fmod=1)
        return where((rest != 0) & ((rest < 0) != (other < 0)), rest + other, rest)

    def __getitem__(self, index: tuple[Any, ...]) -> Value:
        """Each entry is a slice, None, a position or an array of positions. Or the index is `[..., None]`."""
        if index[0] is Ellipsis:
            return apply("Unsqueeze", self, np.array([-1]))
        result, axis = self, 0
        for entry in index:
            if entry is None:
                result = apply("Unsqueeze", result, np.array([axis]))
            elif not isinstance(entry, slice):
                result = apply("Gather", result, np.array(entry, np.int64), axis=axis)
            elif entry.stop is not None:
                result = apply("Slice", result, *np.array([[entry.start or 0], [entry.stop], [axis]]))
            axis += not isinstance(entry, int | np.integer)
        return result

    def to(self, dtype: int) -> Value:
        return apply("Cast", self, dtype=dtype, to=dtype)

    def clip(self, min: float | None = None, max: float | None = None) -> Value:
        raised = self if min is None else maximum(self, min)
        return raised if max is None else minimum(raised, max)

    def sum(self, axis: int) -> Value:
        return apply("ReduceSum", self, np.array([axis]), keepdims=0)

    def any(self, axis: int) -> Value:
        return self.to(float64).sum(axis) > 0

    def all(self, axis: int) -> Value:
        return ~(~self).any(axis)

    @property
    def mT(self) -> Value:
        """A stack of matrices, each transposed."""
        return apply("Transpose", self, perm=[0, 2, 1])

    def detach(self) -> Value:
        return self


sign, floor, sqrt, exp, log, sin, cos, tanh, atan, minimum, maximum = map(
    _function, ("Sign", "Floor", "Sqrt", "Exp", "Log", "Sin", "Cos", "Tanh", "Atan", "Min", "Max")
)
minimum, maximum = _folding(minimum, np.minimum), _folding(maximum, np.maximum)
clip, round = Value.clip, _function("Round")


def take(table: np.ndarray, positions: Value) -> Value:
    """As `numpy.take`."""
    return apply("Gather", table, positions.to(TensorProto.INT64))


def take_along_axis(x: Value, positions: Value, axis: int) -> Value:
    """As `numpy.take_along_axis`."""
    return apply("GatherElements", x, positions.to(TensorProto.INT64), axis=axis)


def argmax(x: Value, axis: int) -> Value:
    """As `numpy.argmax`, in float64."""
    return apply("ArgMax", x.to(float64), dtype=TensorProto.INT64, axis=axis, keepdims=0).to(float64)


def uniform_like(x: Value) -> Value:
    """Fresh random numbers between 0 and 1, and never at either end."""
    return apply("RandomUniformLike", x.to(float64)).clip(1e-16, 1 - 1e-16)


def where(condition: Any, yes: Any, no: Any) -> Value:
    """As `numpy.where`."""
    if not (tape := next((each.tape for each in (condition, yes, no) if isinstance(each, Value)), None)):
        return np.where(condition, yes, no)  # type: ignore[return-value]
    condition, yes, no = map(tape.value, (condition, yes, no))
    if yes.dtype == boolean:  # ONNX Runtime cannot choose between truths
        return (condition & yes) | (~condition & no)
    return apply("Where", condition, yes, no, dtype=yes.dtype)


def amax(x: Value, axis: int) -> Value:
    """As `numpy.amax`."""
    return apply("ReduceMax", x, np.array([axis]), keepdims=0)


def full_like(x: Value, fill: float) -> Value:
    """As `numpy.full_like`."""
    shape = apply("Shape", x, dtype=TensorProto.INT64)
    return apply("Expand", float(fill), shape)


def zeros_like(x: Value) -> Value:
    """As `numpy.zeros_like`."""
    return full_like(x, 0)


def column_stack(columns: Sequence[Value]) -> Value:
    """As `numpy.column_stack`."""
    return apply("Concat", *(column[:, None] for column in columns), axis=1)


def hstack(blocks: Sequence[Value]) -> Value:
    """As `numpy.hstack`."""
    return apply("Concat", *blocks, axis=1)


def expm1(x: Value) -> Value:
    """As `numpy.expm1`."""
    return where(abs(x) < 1e-5, x + x * x / 2, exp(x) - 1)


def _log_ndtr(x: Value) -> Value:
    """log Φ(x). With z = |x|/√2 and t = 2/(2 + z), the tail is t/2 · exp(−z² + a polynomial in 2t − 1)."""
    z = abs(x) / 2**0.5
    t = 2 / (2 + z)
    u, series = 2 * t - 1, zeros_like(x)
    for coefficient in _tail_polynomial()[::-1]:
        series = series * u + coefficient
    tail = log(t / 2) + series - z * z
    return where(x < 0, tail, log(1 - exp(tail)))


@cache
def _tail_polynomial() -> np.ndarray:
    from scipy.special import erfcx

    series = np.polynomial.Chebyshev.interpolate(lambda u: np.log(erfcx(4 / (u + 1) - 2) * 2 / (u + 1)), 24)
    return series.convert(kind=np.polynomial.Polynomial).coef


special = SimpleNamespace(log_ndtr=_log_ndtr)  # ONNX Runtime has no float64 error function
