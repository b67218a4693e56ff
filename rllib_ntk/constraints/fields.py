"""The values that declarations hold. Each check returns the value in one normal form."""

import math
import re
import reprlib
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Annotated, Any, cast

import numpy as np
from pydantic import BeforeValidator, PlainSerializer

from rllib_ntk.constraints.callables import Call, import_path
from rllib_ntk.errors import InputError, in_entry

Ends = tuple[float | None, float | None]
SEQUENCES = (list, tuple, range)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def number(value: Any) -> float:
    """A finite number, or an error that says how to write one."""
    value = _plain(value)
    if isinstance(value, str) and re.fullmatch(r"-?\d+,\d+", value):
        raise InputError(f"{value!r} is not a number. Write it with a point: {value.replace(',', '.')}")
    if isinstance(value, bool) or not isinstance(value, Real):
        raise InputError(
            f"{reprlib.repr(value)} is not a number. Write a plain one, like 0.95, with no unit."
        )
    if not -1e300 < cast(float, value) < 1e300:
        raise InputError(f"{reprlib.repr(value)} is not a finite number.")
    return float(value)


def probability(value: Any) -> float:
    """A number from 0 to 1, or an error that says how to write one."""
    if isinstance(value, str) and (percent := re.fullmatch(r"(\d+\.?\d*) ?%", value)):
        raise InputError(f"{value!r} is not a number. Write {float(percent[1]) / 100:g}.")
    result = number(value)
    if not 0 <= result <= 1:
        fix = f"For {result:g}% write {result / 100:g}." if 1 < result <= 100 else "Write one like 0.95."
        raise InputError(f"{result:g} is not a probability between 0 and 1. {fix}")
    return result


def _name(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise InputError(f"{reprlib.repr(value)} is not a name. Write some text, in quotes if need be.")
    text = str(value)
    if not text.strip() or text.splitlines() != [text]:
        raise InputError(f"{text!r} is not a name. Write some text on one line.")
    return text


def _ends(value: Any) -> Ends:
    """``[low, high]`` with None for an open end; a single number is both ends."""
    value = _plain(value)
    if not isinstance(value, SEQUENCES):
        value = [value, value]
    if len(value) != 2:
        raise InputError(f"{reprlib.repr(value)} is not an interval. Write [low, high]; an end may be null.")
    low = None if value[0] in (None, -math.inf) else number(value[0])
    high = None if value[1] in (None, math.inf) else number(value[1])
    if low is not None and high is not None and low > high:
        raise InputError(f"[{low:g}, {high:g}] is empty. Write the low end first: [{high:g}, {low:g}].")
    return low, high


def _each(mapping: Mapping[Any, Any], check: Any) -> dict[str, Any]:
    checked = {}
    for key, value in mapping.items():
        with in_entry(str(key)):
            checked[str(key)] = check(value)
    return checked


def _grid_axis(value: Any) -> float | list[float]:
    value = _plain(value)
    if not isinstance(value, SEQUENCES):
        return number(value)
    if not value:
        raise InputError("an empty list makes no points. Give at least one value.")
    return [number(entry) for entry in value]


def _nested_numbers(value: Any, depth: int = 0) -> Any:
    value = _plain(value)
    if isinstance(value, SEQUENCES) and depth < 8:
        return [_nested_numbers(entry, depth + 1) for entry in value]
    return number(value)


def _at(value: Any) -> Any:
    return _each(value, _grid_axis) if isinstance(value, Mapping) else _nested_numbers(value)


def _within(value: Any) -> dict[str, Ends]:
    if not isinstance(value, Mapping):
        raise InputError(f"{reprlib.repr(value)} is not a box. Write {{feature: [low, high], ...}}.")
    return _each(value, _ends)


def _one_action(value: Any) -> int | str:
    value = _plain(value)
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bool) or not (
        isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
    ):
        raise InputError(
            f"{reprlib.repr(value)} is not an action. Write a name, a whole number or a list of them; "
            "for a Box action space write an interval, like {0: [0.2, null]}."
        )
    return int(value)


def _is_whole(value: Any) -> bool:
    return type(value := _plain(value)) in (int, float) and value % 1 == 0


def _ends_or_values(value: Any) -> tuple[float | None, ...]:
    """Whole numbers may be a discrete part's values. The action space decides that later."""
    value = _plain(value)
    if isinstance(value, SEQUENCES) and len(value) and all(map(_is_whole, value)):
        return tuple(map(number, value))
    return _ends(value)


def _action(value: Any) -> Any:
    value = _plain(value)
    if not isinstance(value, (*SEQUENCES, Mapping, set, frozenset)):
        return _one_action(value)
    if not value:
        raise InputError("the set of actions is empty. Name at least one.")
    if isinstance(value, Mapping):
        return _each(value, _ends_or_values)
    actions = [_one_action(entry) for entry in value]
    return actions if isinstance(value, SEQUENCES) else sorted(actions, key=str)


def _formula(value: Any) -> Any:
    if isinstance(value, Mapping) and set(value) == {"call"} and isinstance(value["call"], str):
        return Call(value["call"])
    if isinstance(value, Call) or callable(value):
        return value
    if isinstance(value, str):
        return str(value)
    if isinstance(value, int | float):
        return str(value).lower()
    raise InputError(
        f"{reprlib.repr(value)} is not an expression. Write text like 'abs(x) > 1', "
        "or {call: 'module:function'}."
    )


def _text(value: Any) -> str:
    if not isinstance(formula := _formula(value), str):
        raise InputError(
            "the guard has to look inside it, so it cannot be a Python function. Write an expression."
        )
    return formula


def _dump_formula(value: Any) -> Any:
    return value if isinstance(value, str) else {"call": import_path(value)}


Name = Annotated[str, BeforeValidator(_name)]
Number = Annotated[float, BeforeValidator(number)]
Probability = Annotated[float, BeforeValidator(probability)]
At = Annotated[Any, BeforeValidator(_at)]
Within = Annotated[dict[str, Any], BeforeValidator(_within)]
Action = Annotated[Any, BeforeValidator(_action)]
Formula = Annotated[Any, BeforeValidator(_formula), PlainSerializer(_dump_formula, when_used="json")]
Text = Annotated[str, BeforeValidator(_text)]
