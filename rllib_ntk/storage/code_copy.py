"""A run's own copy of the user's Python files, for when the originals are gone or on another machine."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from rllib_ntk.envs.importing import imported_from
from rllib_ntk.errors import InputError
from rllib_ntk.experiment.schema import Experiment

CODE = "code"
_ORIGIN = f"{CODE}/origin.json"


def code_files(experiment: Experiment, run: Path) -> Iterator[tuple[str, bytes]]:
    """What to write into `run`: the files that the experiment names, and those imported from beside them."""
    named = experiment.sources
    if not named:
        return
    folders = [source.parent for source in named] + list(filter(None, [experiment.code_folder]))
    root = Path(os.path.commonpath(folders))
    if root.is_relative_to(run / CODE):  # it runs from the copy already
        root = run / CODE
    else:
        imported = (file for folder in set(folders) for file in imported_from(folder))
        for file in sorted({*filter(Path.is_file, named), *imported}):
            yield f"{CODE}/{file.relative_to(root).as_posix()}", file.read_bytes()
    origin = {"folder": str(root), "named": [source.relative_to(root).as_posix() for source in named]}
    yield _ORIGIN, json.dumps(origin, indent=2).encode()


def with_its_code(experiment: Experiment, run: Path) -> Experiment:
    """The originals are preferred, since data files may lie beside them. Failing those, the copy in `run`."""
    if not (run / _ORIGIN).is_file():
        return experiment
    try:
        origin = json.loads((run / _ORIGIN).read_bytes())
        root = Path(origin["folder"])
        if all(os.path.exists(root / name) for name in origin["named"]):
            return experiment
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{run / _ORIGIN} is truncated or damaged ({error}). Copy the run folder again, whole."
        ) from None
    return experiment.moved(
        lambda path: run / CODE / path.relative_to(root) if path.is_relative_to(root) else path
    )
