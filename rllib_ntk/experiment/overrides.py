"""Changing single entries of an experiment: `--set algorithm.lr=1e-4`."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from rllib_ntk.errors import InputError, hint
from rllib_ntk.experiment.origins import Entry, Origins
from rllib_ntk.experiment.reading import MAX_DEPTH, parse_yaml

type Overrides = Mapping[str, Any] | Iterable[str]


def apply_overrides(data: Any, origins: Origins, overrides: Overrides) -> tuple[Any, Origins]:
    """New data with each dotted path set to its value. Setting any stop discards the earlier stops."""
    if not isinstance(data, Mapping):
        return data, origins
    changes = _parsed(overrides)
    if any(path.startswith("stop.") for _, path, _ in changes):
        data = {**data, "stop": {}}
    for place, path, value in changes:
        try:
            data, entry = _assigned(data, path.split("."), value)
        except InputError as error:
            raise origins.error((), f"{place}: {error}") from None
        origins = origins.moved(entry, place)
    return data, origins


def _parsed(overrides: Overrides) -> list[tuple[str, str, Any]]:
    """What messages call each override, its path and its value."""
    if isinstance(overrides, Mapping):
        return [(f"override {path}", str(path), value) for path, value in overrides.items()]
    changes = []
    for text in [overrides] if isinstance(overrides, str) else overrides:
        path, _, value = (part.strip() for part in text.partition("="))
        if not value or not path:
            raise InputError(f"--set {text}: write KEY=VALUE, such as algorithm.lr=1e-4 or stop.episodes=50.")
        changes.append((f"--set {text}", path, parse_yaml(value, f"--set {text}")[0]))
    return changes


def _assigned(node: Any, keys: list[str], value: Any) -> tuple[Any, Entry]:
    """A copy of `node` with the value under `keys`, and the entry that was set. The original is untouched."""
    if not keys:
        return value, ()
    if len(keys) > MAX_DEPTH:
        raise InputError(f"nested deeper than the limit of {MAX_DEPTH} levels.")
    key: str | int
    if isinstance(node, list | tuple):
        key, rest = _position(node, keys)
        items = list(node)
        items[key], inner = _assigned(items[key], rest, value)
        return items, (key, *inner)
    if node is not None and not isinstance(node, Mapping | BaseModel):
        raise InputError(f"{node!r} is a single value, so it has no {keys[0]!r}. Set the whole value.")
    fields = stated_fields(node) if isinstance(node, BaseModel) else dict(node or {})
    key = next((known for known in fields if str(known) == keys[0]), keys[0])
    existed = fields.get(key) is not None
    fields[key], inner = _assigned(fields.get(key), keys[1:], value)
    return fields, (key, *inner) if existed else (key,)


def stated_fields(model: BaseModel) -> dict[str, Any]:
    """The fields that were given, so that defaults stay defaults."""
    return {key: value for key, value in model if key in model.model_fields_set}


def _position(items: list[Any] | tuple[Any, ...], keys: list[str]) -> tuple[int, list[str]]:
    """The item that the first keys name or number, and the keys that remain. A name may hold dots."""
    given = (item.get("name") if isinstance(item, Mapping) else getattr(item, "name", None) for item in items)
    names = {str(name): position for position, name in enumerate(given) if name is not None}
    for length in range(len(keys), 0, -1):
        if (name := ".".join(keys[:length])) in names:
            return names[name], keys[length:]
    if keys[0] in map(str, range(len(items))):
        return int(keys[0]), keys[1:]
    if not items:
        raise InputError(f"there is no entry {keys[0]!r}, as the list is empty. Set the whole list.")
    advice = f"{hint(keys[0], names)} " if names else ""
    raise InputError(f"there is no entry {keys[0]!r}. {advice}Positions run from 0 to {len(items) - 1}.")
