"""Read run folders, and group the runs that differ only in their seed."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rllib_ntk.constraints.callables import Call
from rllib_ntk.constraints.limits import limit_of
from rllib_ntk.errors import InputError
from rllib_ntk.experiment.reading import read_yaml
from rllib_ntk.storage.evidence import stored_results
from rllib_ntk.storage.folder import EXPERIMENT, SUMMARY, RunFolder
from rllib_ntk.storage.sweeps import SWEEP, SWEEP_FORMAT
from rllib_ntk.storage.tables import EPISODES, UPDATES, read_table

_JUDGED = "met", "verdicts", "conclusion", "judged", "change"


def runs_in(path: Path) -> tuple[list[Path], dict[str, str]]:
    """A run itself, or a sweep's runs, best first. Also what is wrong with any trial that failed or has no run."""
    if not (path / SWEEP).exists():
        return [path], {}
    try:
        sweep = json.loads((path / SWEEP).read_bytes())
        if sweep["format"] > SWEEP_FORMAT:
            raise InputError(f"{path / SWEEP} is from a newer version of rllib-ntk. Upgrade rllib-ntk.")
        errors = {trial["folder"]: trial["error"] for trial in sweep["trials"]}
        names = dict.fromkeys([*(name for entry in sweep["ranking"] for name in entry["folders"]), *errors])
        started = [name for name in names if (path / name / SUMMARY).exists()]
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path / SWEEP} is truncated or damaged ({error!r}). Copy it again.") from None
    if not started:
        raise InputError(f"no trial in {path} has written a summary yet. Let the sweep run, or --resume it.")
    setbacks = {name: "It has no run yet." for name in errors if name not in started}
    setbacks |= {name: f"It failed: {error}" for name, error in errors.items() if error}
    return [path / name for name in started], setbacks


class Record:
    """What a run folder says of its run. An empty cell of a table is NaN."""

    def __init__(self, path: Path, name: str) -> None:
        self.folder, self.name = RunFolder(path), name
        self.summary, self.experiment = self.folder.summary(), self.folder.experiment()
        self.config = read_yaml(self.folder.require(EXPERIMENT))
        self.config_text = self.folder.require(EXPERIMENT).read_text(encoding="utf-8")
        self.sha256, self.results = self.folder.policy_sha256(), stored_results(self.folder)
        self.replaced = self.summary["finished"] and not self.folder.verdicts_are_current()
        if self.replaced:  # those verdicts are another policy's
            self.summary = {key: value for key, value in self.summary.items() if key not in _JUDGED}
        latest = self.folder.summary(latest=True)
        self.episodes = read_table(self.folder.require(EPISODES), latest["episodes"])
        self.updates = read_table(self.folder.require(UPDATES), latest["updates"] + 1)

    @property
    def policy_is_code(self) -> bool:
        whens = [getattr(constraint, "when", None) for constraint in self.experiment.constraints]
        return bool(self.experiment.algorithm.network) or any(isinstance(when, Call) for when in whens)

    def limits(self) -> dict[str, float]:
        """Each budget's limit, by the name in the tables."""
        names = [column.removeprefix("cost/") for column in self.updates if column.startswith("cost/")]
        return {name: limit_of(budget) for name, budget in zip(names, self.experiment.budgets, strict=False)}


@dataclass
class Group:
    """Runs that differ only in their seed."""

    label: str
    runs: list[Record]


def grouped(records: Sequence[Record]) -> list[Group]:
    """In the order given, each labelled with the settings that tell it from the others."""
    members: dict[str, list[Record]] = {}
    for record in records:
        members.setdefault(json.dumps(_settings(record), sort_keys=True), []).append(record)
    settings = [_settings(runs[0]) for runs in members.values()]
    keys = dict.fromkeys(key for own in settings for key in own)
    varied = [key for key in keys if any(own.get(key) != settings[0].get(key) for own in settings)]
    return [
        Group(_label(runs, own, varied), runs) for runs, own in zip(members.values(), settings, strict=True)
    ]


def _settings(record: Record) -> dict[str, Any]:
    return dict(
        _leaves({key: value for key, value in record.config.items() if key not in ("seed", "versions")})
    )


def _leaves(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _shown(value: Any) -> Any:
    return "default" if value is None else value


def _label(runs: list[Record], settings: dict[str, Any], varied: list[str]) -> str:
    if not varied:
        return str(settings["env"])
    label = ", ".join(f"{key.removeprefix('algorithm.')}={_shown(settings.get(key))}" for key in varied)
    return label if len(label) <= 80 else runs[0].name
