"""A sweep file: an experiment, the entries of it to vary, and how to spend the time among the trials."""

import math
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rllib_ntk.errors import InputError, hint, in_entry
from rllib_ntk.experiment.loading import experiment_from, load_experiment, with_overrides
from rllib_ntk.experiment.origins import Origins
from rllib_ntk.experiment.reading import read_with_origins
from rllib_ntk.experiment.schema import Experiment, Stop

MAX_TRIALS = 10_000

_CLOSED = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)
_FORMS = "Write a list to try each value, or {choice: [a, b]}, {uniform: [low, high]} or {log_uniform: [low, high]}."


class Scheduler(BaseModel):
    """How a sweep stops or replaces its weaker trials."""

    model_config = _CLOSED

    kind: Literal["asha", "pbt"]
    env_steps: int = Field(ge=1, le=10**12)
    """`asha` first compares trials after this many steps, and again at each doubling. `pbt` does so this often."""


class SweepFile(BaseModel):
    """The keys of a sweep file."""

    model_config = _CLOSED

    experiment: Any
    set: dict[str, Any] = {}
    seeds: list[Annotated[int, Field(ge=0, lt=2**32)]] | None = Field(default=None, min_length=1)
    search: dict[str, Any] = {}
    samples: int = Field(default=1, ge=1)
    searcher: Literal["random", "optuna"] = "random"
    scheduler: Scheduler | None = None
    loggers: dict[Literal["mlflow"], dict[str, Any]] = {}
    cpus_per_trial: int = Field(default=1, ge=1, le=1024)


class Axis(NamedTuple):
    """The values of one entry: all of a `grid`, one of a `choice`, or one between two ends."""

    kind: str
    values: list[Any]

    @property
    def is_range(self) -> bool:
        return self.kind in ("uniform", "log_uniform")

    @property
    def samples(self) -> list[Any]:
        """Its values; of a range, the ends and one between them that is no whole number."""
        low, *_ = self.values
        return [*self.values, low + (self.values[1] - low) / math.pi] if self.is_range else self.values


@dataclass(frozen=True)
class Sweep:
    """A sweep file, resolved into its trials."""

    file: SweepFile
    origins: Origins
    base: Experiment
    axes: dict[str, Axis]
    seeds: list[int]

    def grid(self) -> list[dict[str, Any]]:
        """Every point of the grid, with each drawn entry at its first value."""
        values = [axis.values[: None if axis.kind == "grid" else 1] for axis in self.axes.values()]
        return [dict(zip(self.axes, point, strict=True)) for point in product(*values)]

    def experiment(self, parameters: Mapping[str, Any], seed: int) -> Experiment:
        return with_overrides(self.base, {**parameters, "seed": seed})


def load_sweep(path: str | Path) -> Sweep:
    """Read a sweep, and check every experiment that it would run."""
    data, origins = read_with_origins(path)
    file = _validated(data, origins)
    base = _base(file, Path(path).expanduser().resolve().parent, origins)
    axes = {path: _axis(path, given, origins) for path, given in file.search.items()}
    sweep = Sweep(file, origins, base, axes, file.seeds or [base.seed])
    _check_counts(sweep)
    _check_experiments(sweep)
    return sweep


def _validated(data: Any, origins: Origins) -> SweepFile:
    if not isinstance(data, Mapping) or ("env" in data and "experiment" not in data):
        raise origins.error(
            (), "this is not a sweep. A sweep names one, as in `experiment: cartpole` and `seeds: [0, 1, 2]`."
        )
    try:
        return SweepFile.model_validate({key: value for key, value in data.items() if value is not None})
    except ValidationError as invalid:
        error = min(invalid.errors(), key=lambda error: error["type"] == "missing")  # a misspelling is both
    entry = error["loc"]
    if error["type"] in ("extra_forbidden", "invalid_key"):
        known = (Scheduler if len(entry) > 1 else SweepFile).model_fields
        reason = f"unknown key. {hint(str(entry[-1]), known)}"
    elif error["type"] == "missing":
        reason = "this key is required."
    elif error["type"] == "model_type":
        reason = (
            f"{reprlib.repr(error['input'])} must be a mapping, such as {{kind: asha, env_steps: 20000}}."
        )
    else:
        reason = f"{reprlib.repr(error['input'])} will not do. {error['msg']}."
    raise origins.error(entry, f"{'.'.join(map(str, entry))}: {reason}")


def _base(file: SweepFile, folder: Path, origins: Origins) -> Experiment:
    given = file.experiment
    if isinstance(given, Mapping):
        inner = {entry[1:]: place for entry, place in origins.places.items() if entry[0] == "experiment"}
        base = experiment_from(given, folder, Origins(origins.name, inner))
    elif isinstance(given, str):
        beside = folder / Path(given).expanduser()
        try:
            base = load_experiment(beside if beside.suffix or beside.is_file() else given, needs_stop=False)
        except InputError as error:
            raise origins.error(("experiment",), f"experiment: {error}") from None
    else:
        raise origins.error(("experiment",), "experiment: give a preset, a file, or the experiment's keys.")
    base = base.model_copy(update={"folder": base.folder or folder})  # trials run in another working folder
    return _changed(base, file.set, origins, ("set",))


def _changed(
    base: Experiment, changes: Mapping[str, Any], origins: Origins, entry: tuple[str, ...]
) -> Experiment:
    """A mistake is reported at the line of the entry that its message names."""
    try:
        return with_overrides(base, changes)
    except InputError as error:
        for path in changes:
            _, named, reason = str(error).partition(f"override {path}: ")
            if named:
                raise origins.error((*entry, path), f"{entry[0]}: {reason}") from None
        raise origins.error(entry, f"{entry[0]}: {error}") from None


def _axis(path: str, given: Any, origins: Origins) -> Axis:
    def refuse(reason: str) -> InputError:
        return origins.error(("search", path), f"search: {path}: {reason}")

    if path == "seed":
        raise refuse("list seeds under `seeds`, so that the ranking averages over them.")
    kind, values = (
        next(iter(given.items())) if isinstance(given, dict) and len(given) == 1 else ("grid", given)
    )
    if kind not in ("grid", "choice", "uniform", "log_uniform") or not isinstance(values, list) or not values:
        raise refuse(f"{reprlib.repr(given)} is not a search space. {_FORMS}")
    axis = Axis(kind, values)
    if not axis.is_range:
        return axis
    numbers = len(values) == 2 and all(type(end) in (int, float) and abs(end) < 1e300 for end in values)
    if not (numbers and (0 if kind == "log_uniform" else -math.inf) < values[0] < values[1]):
        above = "0 < " if kind == "log_uniform" else ""
        raise refuse(f"{reprlib.repr(values)} is not a range. Give two numbers, with {above}low < high.")
    return Axis(kind, [float(end) for end in values])


def _check_counts(sweep: Sweep) -> None:
    file, error = sweep.file, sweep.origins.error
    adapts = file.searcher != "random"
    grid = [len(axis.values) for axis in sweep.axes.values() if axis.kind == "grid" and not adapts]
    if adapts and file.scheduler and file.scheduler.kind == "pbt":
        raise error(("searcher",), "searcher: pbt chooses its own values. Use `kind: asha`, or no searcher.")
    if adapts and not sweep.axes:
        raise error(("searcher",), "searcher: it needs a `search` to choose from.")
    for key, package in [("searcher", file.searcher)] * adapts + [("loggers", name) for name in file.loggers]:
        if not find_spec(package):
            raise error((key,), f"{key}: {package} is not installed. Run `pip install {package}`.")
    if len(set(sweep.seeds)) < len(sweep.seeds):
        raise error(("seeds",), "seeds: a seed is listed twice, which would repeat a run. Keep one.")
    if file.samples > 1 and len(grid) == len(sweep.axes):
        raise error(
            ("samples",), "samples: nothing in `search` is drawn at random. To repeat runs, use `seeds`."
        )
    count = math.prod(grid) * file.samples * len(sweep.seeds)
    if count > MAX_TRIALS:
        raise error(
            ("search",), f"search: {count:,} trials are over the limit of {MAX_TRIALS:,}. Try fewer values."
        )
    if file.scheduler and file.scheduler.kind == "pbt" and (count < 2 or not sweep.axes):
        raise error(("scheduler",), "scheduler: pbt needs a `search` to vary, and at least two trials.")


def _check_experiments(sweep: Sweep) -> None:
    """Each point of the grid, and each value that a draw or a mutation could bring."""
    settings = (
        sweep.grid()
        if sweep.file.searcher == "random"
        else [{path: axis.values[0] for path, axis in sweep.axes.items()}]
    )
    extremes = [settings[0] | {path: value} for path, axis in sweep.axes.items() for value in axis.samples]
    resolved = set()
    for parameters in *extremes, *settings:
        experiment = _changed(sweep.base, parameters, sweep.origins, ("search",))
        if experiment.stop == Stop():
            raise sweep.origins.error(
                ("set",), "stop: say when trials stop, such as `set: {stop.episodes: 200}`."
            )
        task = repr([item for item in parameters.items() if not item[0].startswith("algorithm.")])
        if task not in resolved:  # making an environment may be slow
            resolved.add(task)
            with in_entry(f"{sweep.origins.locate(('search',))}the experiment"):
                experiment.problem()
