import contextlib
import random
import re

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from rllib_ntk.constraints.declarations import Budget, Rule
from rllib_ntk.errors import InputError
from rllib_ntk.spaces.observations import ObservationLayout

pytestmark = pytest.mark.filterwarnings("error")
ROW = np.array([[2.0, 3.0, 1.0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x > 0 && v > 0", "Write 'and'"),
        ("x > 0 || v > 0", "Write 'or'"),
        ("x > 0 AND v > 0", "Write 'and'"),
        ("!flag", "Write 'not'"),
        ("x = 1", "Write '=='"),
        ("x ≤ 1", "Write '<='"),
        ("x^2 > 1", "Write '**'"),
        ("x if flag else v", "where(condition, a, b)"),
        ("x > 10 m", "with no unit"),
        ("x > 10m", "with no unit"),
        ("x > 0,95", "Write 0.95"),
        ("flagg > 0", "Did you mean 'flag'"),
        ("sqr(x) > 0", "Did you mean 'sqrt'"),
        ("abs(x, v) > 0", "takes 1"),
        ("min(x) > 0", "two or more"),
        ("(x > 0", "brackets"),
        ("", "not a complete expression"),
        ("x", "'x > 0'"),
        ("x + 1", "truth value"),
        ("x > 0 and v", "'v > 0'"),
        ("obs[3] > 0", "obs[0] to obs[2]"),
        ("obs > 0", "obs[0] to obs[2]"),
        ("obs[x] > 0", "fixed whole number"),
        ("reward > 0", "only a budget"),
        ("info.cost > 0", "only a budget"),
        ("x == 'a'", "can only be compared"),
        ("x > 9**9**9", "too large"),
        ("x > 1e999", "too large"),
        ("x > 0 and " * 500 + "true", "limit is 4,000"),
        ("-" * 3000 + "x > 0", "nested"),
        ("(" * 1000 + "x" + ")" * 1000, "nested"),
        ("x" + "+x" * 150 + " > 0", "nested"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals_name_the_entry_and_the_fix(build, text, message):
    with pytest.raises(InputError, match=f"rule 'r': when: .*{re.escape(message)}"):
        build(Rule("r", when=text, action=0, at_least=0.9))


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os').mkdir('made')",
        "open('made', 'w')",
        "exec('1')",
        "x.__class__",
        "obs.__class__.__mro__",
        "abs.__self__",
        "().__class__",
        "(lambda: 1)()",
        "[x for x in obs]",
        "(y := 1)",
        "f'{x}'",
        "abs(*obs)",
        "abs(**obs)",
        "x; x",
    ],
)
def test_an_expression_cannot_reach_python(build, text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError):
        build(budgets=[Budget(cost=text, at_most=1)])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "name", ["on", "no", "µ", "швидкість", "गति", "lambda", "if", "min", "pi", "n0", "action"]
)
def test_feature_names(build, name):
    layout = ObservationLayout.from_space(spaces.Box(-9, 9, (3,)), [name, "top speed", "in"])
    expression = build(observations=layout).expression(f"min({name}, 9) + `top speed` * 10 + `in` * 100")
    assert expression.evaluate(ROW) == [132]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("011 + 1_000 + .5 + 1e-1", 1011.6),
        (" x\n + obs[-2] ", 5),
        ("flag and true", 1),
        ("x not in (1, 3)", 1),
    ],
)
def test_spellings(build, text, value):
    assert build().expression(text).evaluate(ROW) == pytest.approx([value])


def test_defines_come_in_any_order(build):
    problem = build(define={"near": "gap < limit", "gap": "v - x", "limit": 1.5})
    assert problem.expression("near").evaluate(ROW) == [True]


def test_a_long_doubling_chain_of_defines_stays_small(build):
    define = {"d0": "x"} | {f"d{i + 1}": f"(d{i} + d{i}) / 2" for i in range(1500)}
    assert build(define=define).expression("d1500").evaluate(ROW) == [2]


def test_the_number_of_operations_is_limited(build, monkeypatch):
    monkeypatch.setattr("rllib_ntk.expressions.graph.MAX_NODES", 50)
    with pytest.raises(InputError, match="more than 50 operations"):
        build(define={f"d{i}": f"x + {i}" for i in range(50)})


@pytest.mark.parametrize(
    ("define", "message"),
    [
        ({"a": "b", "b": "a + 1"}, "cycle"),
        ({"x": "1"}, "already a feature"),
        ({"a": "vv"}, "define: a: .*'v'"),
    ],
)
def test_bad_defines(build, define, message):
    with pytest.raises(InputError, match=message):
        build(define=define)


def parses_or_is_refused(build, text):
    with contextlib.suppress(InputError):
        problem = build(budgets=[Budget(cost=text, at_most=1)])
        assert np.isfinite(problem.expression(text).evaluate(ROW)).all()


@given(st.text(max_size=30))
@settings(derandomize=True, deadline=None, max_examples=200)
def test_any_text_parses_or_is_refused(build, text):
    parses_or_is_refused(build, text)


def test_any_run_of_tokens_parses_or_is_refused(build):
    operands = ["x", "flag", "obs", "action", "info", "left", "0", "1e30", "'a'", "true", "min", "()", "[1]"]
    joints = ["-", "*", "**", "/", "%", "<", "==", " in ", " and ", " not ", ".", ",", "(", ")", "[", "]", ""]
    rng = random.Random(0)
    for _ in range(3000):
        pieces = [rng.choice(pool) for _ in range(rng.randint(1, 3)) for pool in (operands, joints)]
        parses_or_is_refused(build, "".join(pieces[: rng.choice([-1, 9])]))
