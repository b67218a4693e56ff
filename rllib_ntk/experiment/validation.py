"""From plain data to an Experiment, with each mistake told in the file's own terms."""

import re
import reprlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from rllib_ntk.errors import InputError, hint
from rllib_ntk.experiment.origins import Entry, Origins
from rllib_ntk.experiment.schema import FORMAT, Experiment

_ABOUT_THE_FILE = ("format", "versions", "code_folder")
_FILE_KEYS = [*(key for key in Experiment.model_fields if key != "folder"), *_ABOUT_THE_FILE]
_EXAMPLES = {
    "env": "env: CartPole-v1",
    "env_config": "env_config: {gravity: -5.0}",
    "features": "features: [x, x_dot]",
    "actions": "actions: {left: 0, brake: [1, 2]}",
    "define": "define: {lean: angle + 0.5 * angle_dot}",
    "constraints": "constraints: [{name: lean, when: angle > 0.1, action: 1, at_least: 0.95}]",
    "budgets": "budgets: [{name: off_centre, cost: abs(x) > 1, at_most: 5}]",
    "algorithm": "algorithm: {lr: 0.001, hidden: [64, 64]}",
    "resources": "resources: {env_runners: 2}",
    "stop": "stop: {episodes: 200}",
}
_UNION_MEMBER = re.compile(r"\[|^(constrained-)?(int|float|str|bool)$")
_KINDS = {
    "int": "a whole number, such as 1000, 1_000 or 1e3",
    "float": "a number with no unit or comma, such as 0.95 or 1e-4",
    "finite": "a finite number",
    "bool": "true or false",
    "string": "text; put it in quotes",
    "list": "a list",
    "dict": "a mapping",
    "model": "a mapping",
}


def experiment_from(
    data: Mapping[str, Any], folder: Path | None = None, source: str | Origins | None = None
) -> Experiment:
    """Validate the keys of an experiment file. `folder` holds its code; messages call it `source`.

    As Python may give them, `env` may be a callable, entries may be declarations, and `stop` may be absent.
    """
    origins = source if isinstance(source, Origins) else Origins(source and str(source))
    _check_top(data, origins)
    data = _from_format_1(data) if data.get("format", 1) == 1 else data
    # A section whose entries are all commented out reads as null.
    keys = {key: value for key, value in data.items() if value is not None and key not in _ABOUT_THE_FILE}
    try:
        experiment = Experiment.model_validate(keys | {"folder": _code_folder(data, folder, origins)})
    except ValidationError as error:
        raise _explained(error.errors(), origins) from None
    for entry in _booleans_as_numbers(keys, experiment, ()):
        raise origins.error(entry, f"{_dotted(entry)}: true and false are not numbers. Write a number.")
    _check_names(experiment, origins)
    experiment._origins = origins
    return experiment


def _from_format_1(data: Mapping[str, Any]) -> Mapping[str, Any]:
    """`dual.patience` is gone, and a file that states no format may have it. A run's own record flattened images."""
    if not isinstance(algorithm := data.get("algorithm"), Mapping):
        return data
    changes: dict[str, Any] = (
        {"convolutions": False} if "versions" in data and "convolutions" not in algorithm else {}
    )
    if isinstance(dual := algorithm.get("dual"), Mapping):
        changes["dual"] = {key: dual[key] for key in dual if key != "patience"}
    return {**data, "algorithm": {**algorithm, **changes}}


def _check_top(data: Any, origins: Origins) -> None:
    if not isinstance(data, Mapping):
        found = "is empty" if data is None else f"holds {reprlib.repr(data)}"
        raise origins.error(
            (), f"the experiment {found}. It needs keys, at least `env: ...` and `stop: ...`."
        )
    version = data.get("format", FORMAT)
    if type(version) is int and version > FORMAT:
        raise origins.error(
            ("format",),
            f"format {version} comes from a newer rllib-ntk; this one reads format {FORMAT}. Upgrade it.",
        )
    if type(version) is not int or version < 1:
        raise origins.error(("format",), f"format: {reprlib.repr(version)} is unknown. Write {FORMAT}.")
    for key in data:
        if key not in _FILE_KEYS:
            raise origins.error((key,), f"unknown key {key!r}. {_advice_on(str(key), _FILE_KEYS)}")


def _advice_on(key: str, siblings: list[str]) -> str:
    """Where a key belongs, if it is only wrongly indented, or else the nearest name."""
    for section in Experiment.model_fields:
        if key in _keys_under((section,)):
            return f"It belongs under `{section}:`."
    return "It belongs at the top level, with no indentation." if key in _FILE_KEYS else hint(key, siblings)


def _keys_under(entry: Entry) -> list[str]:
    model: Any = Experiment
    for key in entry:
        annotation = model.model_fields[key].annotation if key in model.model_fields else None
        model = next((kind for kind in (annotation, *get_args(annotation)) if _is_section(kind)), None)
        if model is None:
            return []
    return list(model.model_fields)


def _is_section(kind: Any) -> bool:
    return hasattr(kind, "model_fields") and kind.__name__ != "Budget"


def _code_folder(data: Mapping[str, Any], folder: Path | None, origins: Origins) -> Path | None:
    stated = data.get("code_folder")
    if stated is None:
        return folder and Path(folder).resolve()
    try:
        return (Path(folder or ".") / Path(stated).expanduser()).resolve()
    except TypeError, ValueError, OSError, RuntimeError:
        raise origins.error(("code_folder",), f"code_folder: {reprlib.repr(stated)} is not a path.") from None


def _entry_of(error: ErrorDetails) -> Entry:
    # pydantic also lists which member of a union it was trying, such as "list[int]".
    return tuple(key for key in error["loc"] if not _UNION_MEMBER.search(str(key)))


def _explained(errors: list[ErrorDetails], origins: Origins) -> InputError:
    """The first mistake. Of a union's members, the one that got furthest is the one that was meant."""
    first = _entry_of(errors[0])
    within = (error for error in errors if _entry_of(error)[: len(first)] == first)
    error = max(within, key=lambda error: len(_entry_of(error)))
    entry = _entry_of(error)
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        return origins.error(origins.narrowed(entry, str(cause)), str(cause))
    return origins.error(entry, f"{_dotted(entry)}: {cause or _reason(error, entry)}")


def _reason(error: ErrorDetails, entry: Entry) -> str:
    kind, value = error["type"], reprlib.repr(error["input"])
    example = f" For example `{_EXAMPLES[str(entry[0])]}`." if entry[0] in _EXAMPLES else ""
    if kind in ("extra_forbidden", "invalid_key"):
        return f"unknown key. {_advice_on(str(entry[-1]), _keys_under(entry[:-1]))}"
    if kind == "missing":
        return f"this key is required.{example}"
    if kind == "literal_error":
        options = re.findall(r"'([^']*)'", error["ctx"]["expected"])
        return f"{value} is not one of {error['ctx']['expected']}. {hint(str(error['input']), options)}"
    if wanted := _KINDS.get(kind.partition("_")[0]):
        is_scalar = kind.startswith(("int", "float", "finite", "bool")) and entry[0] != "actions"
        return f"{value} must be {wanted}.{'' if is_scalar else example}"
    return f"{value} {error['msg'].replace('Input should', 'must')}."


def _dotted(entry: Entry) -> str:
    return ".".join(map(str, entry))


def _booleans_as_numbers(given: Any, read: Any, entry: Entry) -> Iterator[Entry]:
    """Where pydantic has read true as 1."""
    if isinstance(given, bool) and type(read) in (int, float):
        yield entry
    elif isinstance(given, Mapping) and isinstance(read, BaseModel | Mapping):
        fields = dict(read)
        for key, value in given.items():
            yield from _booleans_as_numbers(value, fields.get(key), (*entry, key))
    elif isinstance(given, list) and isinstance(read, list | tuple):
        for position, pair in enumerate(zip(given, read, strict=False)):
            yield from _booleans_as_numbers(*pair, (*entry, position))


def _check_names(experiment: Experiment, origins: Origins) -> None:
    first: dict[str, Entry] = {}
    for section in ("constraints", "budgets"):
        for position, declaration in enumerate(getattr(experiment, section)):
            entry, name = (section, position), declaration.name
            if name is not None and first.setdefault(name, entry) != entry:
                other = origins.places.get(first[name], _dotted(first[name]))
                raise origins.error(entry, f"the name {name!r} is used twice (see {other}). Rename one.")
