import json
import math
import pickle
import re

import numpy as np
import pytest

from rllib_ntk.constraints.declarations import Budget, Point, Region, Rule, as_budget, as_constraint
from rllib_ntk.errors import InputError

RULE = {"name": "a", "when": "x > 0", "action": 1}
POINT = {"name": "a", "at": {"x": 0}, "action": 1}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (RULE | {"at_least": 95}, "write 0.95"),
        (RULE | {"at_least": "95%"}, "Write 0.95"),
        (RULE | {"at_least": "0,95"}, "with a point: 0.95"),
        (RULE | {"at_least": True}, "not a number"),
        (RULE | {"at_least": math.nan}, "not a finite number"),
        (RULE | {"at_least": 10**400}, "not a finite number"),
        (RULE, "exactly one of"),
        (RULE | {"at_least": 0.1, "at_most": 0.9}, "write two entries"),
        (RULE | {"atleast": 0.9}, "Did you mean 'at_least'"),
        (RULE | {"at_least": 0.9, "action": []}, "empty"),
        (RULE | {"at_least": 0.9, "action": True}, "not an action"),
        (RULE | {"at_least": 0.9, "action": [0.2, None]}, "{0: [0.2, null]}"),
        (RULE | {"at_least": 0.9, "when": ["x"]}, "not an expression"),
        (RULE | {"at_least": 0.9, "within": {"x": [2, 1]}}, "x: [2, 1] is empty"),
        (RULE | {"at_least": 0.9, "within": {"x": [1, 2, 3]}}, "not an interval"),
        (RULE | {"at": {}}, "Keep one"),
        (POINT | {"at_least": 1}, "no softmax"),
        (POINT | {"at_most": 0}, "no softmax"),
        (POINT | {"equals": 0}, "no softmax"),
        (POINT | {"equals": 1}, "no softmax"),
        (POINT | {"at_least": 0.9, "at": {"x": []}}, "empty list"),
        (POINT | {"at_least": 0.9, "at": {"x": "10 m"}}, "no unit"),
        ({"name": "a", "when": "x > 0", "at_least": 0.9}, "'action' is missing"),
        ({"name": "a", "wen": "x > 0"}, "Did you mean 'when'"),
        ({"name": "a", "action": 1}, "say where it holds"),
        ({"name": "a", "cost": "x"}, "Move it to budgets"),
    ],
)
def test_bad_constraints(entry, message):
    with pytest.raises(InputError, match=f"'a'.*{re.escape(message)}"):
        as_constraint(entry)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"name": "return", "cost": "x", "at_most": 1}, "already a column"),
        ({"cost": "x"}, "exactly one of at_least, at_most"),
        ({"at_most": 1}, "exactly one of cost, stay_in"),
        ({"cost": "x", "at_most": 1, "gamma": 0.9}, "over: discounted"),
        ({"cost": "x", "at_most": 1, "over": "discounted", "gamma": 2}, "like 0.99"),
        ({"cost": "x", "at_most": 1, "over": "total"}, "'sum', 'mean' or 'discounted'"),
        ({"cost": "x", "probability": 0.9}, "goes with stay_in"),
        ({"stay_in": "x > 0", "at_most": 0.1}, "only a probability"),
        ({"stay_in": "x > 0", "at_least": 99}, "write 0.99"),
        ("x > 0", "is a mapping"),
    ],
)
def test_bad_budgets(entry, message):
    with pytest.raises(InputError, match=message):
        as_budget(entry)


@pytest.mark.parametrize(
    "entry",
    [
        Point("p", at={"x": np.linspace(0, 1, 3), "v": np.float32(2)}, action=np.int64(1), at_least=0.9),
        Point(at=[[1, 2], [3, 4]], action=["left", 0], equals=0.5),
        Region("r", within={"x": [-math.inf, 1], "v": 2}, when="x > v", action={0: [0.2, None]}, at_most=0),
        Rule("<b>=1+1</b>", when={"call": "math:isfinite"}, action={2, 1}, at_least=1),
        Budget("b", stay_in="x > 0", probability=0.99),
    ],
)
def test_round_trips(entry):
    stored = json.loads(json.dumps(entry.to_json(), allow_nan=False))
    assert (as_budget if isinstance(entry, Budget) else as_constraint)(stored) == entry
    assert pickle.loads(pickle.dumps(entry)) == entry
