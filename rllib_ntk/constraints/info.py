"""Reading what costs need from a step's `info`, and keeping track of what `info` has been seen to hold.

What was seen is a set of facts as text: a key (`stats.hit`), a text under a key (`outcome == 'collision'`), and
whether a number was ever zero or not (`stats.hit == 0`, `stats.hit != 0`).
"""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from itertools import islice
from typing import Any, cast

import numpy as np

from rllib_ntk.errors import EnvironmentFault, InputError
from rllib_ntk.expressions.graph import Node
from rllib_ntk.expressions.operations import as_printed
from rllib_ntk.spaces.parts import Path

TYPO_SIMILARITY = 0.75  # "cots" and "cost" just reach it
MAX_FACTS = 500  # beyond this, only those that a cost reads are recorded
ZERO, NONZERO = " == 0", " != 0"


def fact_of(node: Node) -> str:
    """What must have been seen for an `info` or `info_is` node to mean anything."""
    return f"{_address(node.value[0])} == {node.value[1]!r}" if node.op == "info_is" else _address(node.value)


def _address(path: Path) -> str:
    return ".".join(map(str, path))


class InfoReader:
    """Turns an `info` into one number for each of `nodes`, at once: the environment may reuse any part of it."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._reads: list[Any] = [
            (*(node.value if node.op == "info_is" else (node.value, None)), fact_of(node)) for node in nodes
        ]

    def read(self, info: Mapping[Any, Any], seen: set[str], absent: float = 0.0) -> list[float]:
        """Adds to `seen` what this `info` holds."""
        if len(seen) < MAX_FACTS and not seen.issuperset(info):
            seen.update(map(str, info))
        numbers = []
        for path, text, fact in self._reads:
            value = _look_up(info, path, seen)
            if value is None:
                numbers.append(absent)
            elif text is None:
                numbers.append(number := finite_number(value, "info.", fact))
                seen.update((fact, fact + (NONZERO if number else ZERO)))
            else:
                numbers.append(float(matches := isinstance(value, str) and value == text))
                if matches or (isinstance(value, str) and len(seen) < MAX_FACTS):
                    seen.add(f"{_address(path)} == {str(value)!r}")
        return numbers

    def read_batch(self, info: Mapping[Any, Any], rows: np.ndarray, seen: set[str]) -> np.ndarray:
        """[rows, nodes], from a vector environment's `info`. A few of the rows are enough to add to `seen`."""
        numbers, telling = np.zeros((len(rows), len(self._reads))), {0}
        for column, (path, text, fact) in enumerate(self._reads):
            values, given = _column(info, path, rows)
            if text is not None:
                numbers[given, column] = values == text
            elif values.dtype.kind in "biuf" and values.size == len(values) and np.isfinite(values).all():
                plain = values.ravel().astype(np.float64)
                numbers[given, column] = as_printed(plain) if values.dtype == np.float32 else plain
            else:
                numbers[given, column] = [finite_number(value, "info.", fact) for value in values]
            for wanted, where in (
                (fact + ZERO, given & (numbers[:, column] == 0)),
                (fact + NONZERO, numbers[:, column] != 0),
            ):
                if (wanted if text is None else fact) not in seen:
                    telling.add(int(where.argmax()))
        for row in telling if len(rows) else ():
            self.read(row_of(info, rows[row]), seen)
        return numbers


def row_of(info: Mapping[Any, Any], row: int) -> dict[Any, Any]:
    """One copy's part of a vector environment's `info`, where `_key` says which copies have `key`."""
    return {
        key: row_of(value, row) if isinstance(value, Mapping) else value[row] if np.ndim(value) else value
        for key, value in info.items()
        if not (str(key).startswith("_") and str(key)[1:] in map(str, info))
        and (f"_{key}" not in info or info[f"_{key}"][row])
    }


def _column(info: Any, path: Path, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values at `path` of those `rows` that have one, and which do."""
    given, depth = np.ones(len(rows), bool), 0
    while isinstance(info, Mapping) and depth < len(path) and path[depth] in info:
        given &= info[f"_{path[depth]}"][rows] if f"_{path[depth]}" in info else True
        info, depth = info[path[depth]], depth + 1
    if isinstance(info, Mapping):
        return np.zeros(0), given & False
    values = np.asarray(info)[rows[given]] if np.ndim(info) else np.full(given.sum(), info)
    if values.dtype != object:
        with suppress(IndexError):
            return values[cast("Any", (slice(None), *path[depth:]))], given
        return np.zeros(0), given & False
    found = [_look_up(value, path[depth:], set()) for value in values]
    given[given] = [value is not None for value in found]
    return np.fromiter((value for value in found if value is not None), object), given


def _look_up(value: Any, path: Path, seen: set[str]) -> Any:
    """None where the path leads nowhere. The keys that were there instead are then recorded."""
    for depth, key in enumerate(path):
        try:
            value = value[key]
        except KeyError, IndexError, TypeError:
            if depth and isinstance(value, Mapping | list | tuple | np.ndarray) and len(seen) < MAX_FACTS:
                keys = (
                    value
                    if isinstance(value, Mapping)
                    else range(len(np.atleast_1d(np.asarray(value, object))))
                )
                seen.update(_address((*path[:depth], other)) for other in islice(keys, 20))
            return None
    return value


def finite_number(value: Any, *source: str) -> float:
    """One finite float, or an error that names the `source`. A float32 is read as it prints."""
    if type(value) is float and value - value == 0:
        return value
    name = "".join(source)
    if isinstance(value, str):
        raise InputError(f"{name} is the text {value!r}, not a number. Compare it, as in == {value!r}.")
    try:
        single = value.reshape(())[()] if isinstance(value, np.ndarray) else value
        number = float(str(single) if isinstance(single, np.float32 | np.float16) else single)
    except TypeError, ValueError:
        raise InputError(f"{name} is {value!r}; a cost needs one number. Pick a part, as in [0].") from None
    if not math.isfinite(number):
        raise EnvironmentFault(f"{name} is {number}; a cost must be finite.")
    return number


def keys_in(seen: Collection[str]) -> list[str]:
    """The keys and texts among the facts, in order."""
    return sorted(fact for fact in seen if not fact.endswith((ZERO, NONZERO)))


def unobserved(reads: Sequence[str], now: Collection[str], earlier: Collection[str] = ()) -> list[str]:
    """Those of a cost's `reads` that the episodes at hand, which saw `now`, cannot speak for.

    A key that comes only with its event is rightly absent once the event is. So what training saw (`earlier`)
    counts too, unless the key used to come with a 0, or `info` has gained a key that could be its new name.
    """
    unchanged = not set(keys_in(now)).difference(earlier)
    return [
        fact
        for fact in reads
        if fact not in now and not (unchanged and fact in earlier and fact + ZERO not in earlier)
    ]


def misspelling_of(fact: str, seen: Collection[str], used: Collection[str]) -> str | None:
    """The seen key that a key which was never seen looks like a misspelling of.

    A key that is merely rare has none: one beside a key that some budget uses, and one of a numbered or lettered
    family such as `cost_1` and `cost_2`. Nor has a text, since `safe` is much like `unsafe`.
    """
    if " == " in fact:
        return None
    parts = fact.split(".")
    for depth, key in enumerate(parts):
        parent = "".join(f"{part}." for part in parts[:depth])
        beside = {
            other[len(parent) :].partition(".")[0] for other in keys_in(seen) if other.startswith(parent)
        }
        if key not in beside:
            taken = {other[len(parent) :].partition(".")[0] for other in used if other.startswith(parent)}
            others = {other.lower(): other for other in sorted(beside - taken) if not _siblings(key, other)}
            near = get_close_matches(key.lower(), others, 1, TYPO_SIMILARITY)
            return parent + others[near[0]] if near else None
    return None


def _siblings(a: str, b: str) -> bool:
    first, second = (re.fullmatch(r"(.*?)(\d+|_[a-z])", key) for key in (a, b))
    return first is not None and second is not None and first[1] == second[1]
