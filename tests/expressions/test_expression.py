"""Values: against Python's own arithmetic, across backends, and inside their intervals."""

import math
import random

import numpy as np
import onnxruntime
import pytest
from onnx import helper

from rllib_ntk.errors import InputError
from rllib_ntk.expressions.intervals import INTERVAL_OPERATIONS
from rllib_ntk.expressions.operations import LARGE, as_printed, operations
from rllib_ntk.runs.export import arrays
from rllib_ntk.runs.export.arrays import Tape, Value

pytestmark = pytest.mark.filterwarnings("error")

UNARY = ["abs", "sign", "floor", "sqrt", "exp", "log", "sin", "cos", "tan", "tanh"]
NUMBER_FORMS = [
    *(f"{name}(N)" for name in UNARY),
    *(f"(N {op} N)" for op in ("+", "-", "*", "/", "%", "**")),
    *("-N", "(N ** 2)", "(N ** 3)", "(N ** -2)", "(N ** 0.5)", "(N % 2)", "(N / -3)", "(N - N * N + N)"),
    *(
        "min(N, N)",
        "max(N, N, N)",
        "atan2(N, N)",
        "hypot(N, N)",
        "clip(N, N, N)",
        "where(T, N, N)",
        "(T * N)",
    ),
]
TRUTH_FORMS = [
    *(f"(N {op} N)" for op in ("<", "<=", ">", ">=", "==", "!=")),
    *("(N < N <= N)", "(T and T)", "(T or not T and T)", "(not T)", "where(T, T, T)", "(N in [1.0, N])"),
]
LEAVES = {"N": ["x", "v", "x", "v", "0.0", "1.0", "2.5", "pi"], "T": ["(x > 0)", "(v <= x)", "True", "False"]}
PYTHON = {
    **{name: getattr(math, name) for name in ("sqrt", "exp", "log", "sin", "cos", "tan", "tanh", "pi")},
    "floor": lambda a: float(math.floor(a)),
    "hypot": lambda a, b: math.sqrt(a * a + b * b),
    "atan2": lambda y, x: math.atan2(y + 0.0, x + 0.0),
    "sign": lambda a: float((a > 0) - (a < 0)),
    "clip": lambda a, low, high: min(max(a, low), high),
    "where": lambda c, a, b: a if c else b,
}
AWKWARD = [0.0, -0.0, 1.0, -1.0, 2.0, -2.0, 0.5, math.pi / 2, -math.pi, 1e-200, -1e-40, 1e25, -1e300]


def write(rng, kind, depth):
    if depth == 0:
        return rng.choice(LEAVES[kind])
    form = rng.choice(NUMBER_FORMS if kind == "N" else TRUTH_FORMS)
    return "".join(write(rng, c, rng.randrange(depth)) if c in "NT" else c for c in form)


@pytest.fixture(scope="module")
def expressions(build):
    rng, problem = random.Random(0), build()
    found = []
    for _ in range(800):
        try:
            found.append(problem.expression(write(rng, rng.choice("NNT"), 3)))
        except InputError as error:
            assert "too large" in str(error)
    return found


@pytest.fixture(scope="module")
def awkward_rows():
    return np.array([[x, v, 0] for x in AWKWARD for v in AWKWARD])


def test_values_equal_pythons(expressions):
    rows = np.random.default_rng(0).uniform(-3, 3, (8, 3))
    compared = 0
    for expression in expressions:
        for (x, v, _), value in zip(rows.tolist(), expression.evaluate(rows), strict=True):
            try:
                expected = float(eval(expression.text, PYTHON | {"x": x, "v": v}))
            except ArithmeticError, ValueError, TypeError:
                continue  # Python has no real value here
            if "**" not in expression.text or min(x, v) > 0:  # abs() would hide a complex power
                assert value == pytest.approx(expected, rel=1e-7, abs=1e-9), (expression, x, v)
                compared += 1
    assert compared > 4000


def test_every_value_is_finite(expressions, awkward_rows, build):
    huge = build().expression(" * ".join(["v"] * 40) + " - " + " * ".join(["x"] * 40))
    for expression in [*expressions, huge]:
        assert np.isfinite(expression.evaluate(awkward_rows)).all(), expression


def test_intervals_enclose_values(expressions, awkward_rows):
    rng = np.random.default_rng(2)
    centres = np.r_[awkward_rows, rng.uniform(-4, 4, (200, 3))]
    for expression in expressions:
        below, above = rng.choice([0, 0, 1e-3, 0.3, 1, 5], (2, *centres.shape))
        low, high = centres - below, centres + above
        least, most = expression.over_boxes(low, high)
        for inside in (centres, low, high, rng.uniform(low, high).clip(low, high), np.clip(0, low, high)):
            values = expression.evaluate(inside)
            assert ((least <= values) & (values <= most)).all(), expression


def test_intervals_close_in_on_small_boxes(expressions):
    centre = np.array([[0.737, 1.319, 0]])
    ends = np.array(
        [expression.over_boxes(centre - 1e-9, centre + 1e-9) for expression in expressions], float
    )
    assert np.isclose(ends[:, 0], ends[:, 1], atol=1e-4).mean() > 0.9


def test_every_operation_has_an_interval_form():
    assert INTERVAL_OPERATIONS.keys() == operations(np).keys()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x / v", -LARGE),
        ("-x / v", LARGE),
        ("v / v", 0),
        ("x / 0", -LARGE),
        ("x % v", 0),
        ("sqrt(x)", 0),
        ("x ** 0.5", 0),
        ("x ** 3", -8),
        ("v ** -1", LARGE),
        ("log(x)", math.log(1e-30)),
        ("exp(-1000 * x)", LARGE),
        ("-x ** 2", -4),
    ],
)
def test_edge_values(build, text, expected):
    assert build().expression(text).evaluate(np.array([[-2.0, 0, 0]])) == pytest.approx([expected])


def test_every_form_survives_export_to_onnx(build):
    rng, problem = random.Random(1), build()
    texts = [form.replace("N", "x", 1).replace("N", "v") for form in NUMBER_FORMS + TRUTH_FORMS]
    texts = [text.replace("T", rng.choice(["(x > 0.1)", "(v <= x)"])) for text in texts]
    expressions = [problem.expression(text) for text in texts]

    tape, rows = (
        Tape(),
        np.r_[np.random.default_rng(1).uniform(-3, 3, (20, 3)), np.eye(3) * 0.7].astype(np.float32),
    )
    flat = Value(tape, "flat", arrays.float32).to(arrays.float64)
    results = {
        f"e{i}": (each.evaluate(flat, arrays), arrays.float32, None) for i, each in enumerate(expressions)
    }
    graph = tape.graph([helper.make_tensor_value_info("flat", arrays.float32, None)], results)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", arrays.OPSET)])
    outputs = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"flat": rows})
    for expression, output in zip(expressions, outputs, strict=True):
        np.testing.assert_allclose(output, expression.evaluate(rows), 1e-6, 1e-9, err_msg=expression.text)


def test_a_float32_is_read_as_it_prints_and_keeps_its_order():
    rng = np.random.default_rng(0)
    typed = np.array(
        [float(f"{value:.6g}") for value in rng.normal(size=2000) * 10.0 ** rng.integers(-9, 6, 2000)]
    )
    assert (as_printed(typed.astype(np.float32).astype(float)) == typed).all()
    neighbours = (np.float32(0.7).view(np.int32) + np.arange(-500, 500, dtype=np.int32)).view(np.float32)
    assert (np.diff(as_printed(neighbours.astype(float))) > 0).all()
