"""Loading an experiment from a file or a preset, changing it, and writing it down again."""

import os
from pathlib import Path

from rllib_ntk.errors import InputError, hint
from rllib_ntk.experiment.catalogue import preset_names, preset_text
from rllib_ntk.experiment.dumping import dump_experiment
from rllib_ntk.experiment.overrides import Overrides, apply_overrides, stated_fields
from rllib_ntk.experiment.reading import parse_yaml, read_with_origins, read_yaml
from rllib_ntk.experiment.schema import Experiment, Stop
from rllib_ntk.experiment.validation import experiment_from

__all__ = ["dump_experiment", "experiment_from", "load_experiment", "read_yaml", "with_overrides"]


def load_experiment(
    file_or_preset: str | Path, overrides: Overrides = (), *, needs_stop: bool = True
) -> Experiment:
    """Read an experiment. A file wins over a preset of the same name.

    `overrides` are texts like "algorithm.lr=1e-4", or a mapping from such paths to values. Pass
    `needs_stop=False` for the record of a run that Tune or a script stopped.
    """
    name = str(file_or_preset)
    path = Path(os.path.expanduser(name))
    if name in preset_names() and not path.is_file():
        folder, (data, origins) = None, parse_yaml(preset_text(name), f"preset {name}")
    elif os.path.isdir(path):
        raise InputError(
            f"{name}: this is a folder. Give an experiment file, or `train` a run with --resume."
        )
    elif os.path.exists(path):
        folder, (data, origins) = path.parent, read_with_origins(name)
    else:
        raise InputError(f"{name}: there is no such file or preset. {hint(name, _choices(path))}")
    data, origins = apply_overrides(data, origins, overrides)
    experiment = experiment_from(data, folder, origins)
    if needs_stop and experiment.stop == Stop():
        raise origins.error(
            ("stop",),
            f"stop: say when to stop, such as `stop: {{episodes: 200}}`. "
            f"It takes {', '.join(Stop.model_fields)}.",
        )
    return experiment


def _choices(missing: Path) -> list[str]:
    beside = missing.parent.glob("*") if os.path.isdir(missing.parent) else ()
    return [*preset_names(), *(str(file) for file in beside if file.suffix in (".yaml", ".yml", ".json"))]


def with_overrides(experiment: Experiment, overrides: Overrides) -> Experiment:
    """A changed copy. Each value replaces the whole entry at its path; any `stop.x` replaces all stops."""
    data = {key: value for key, value in stated_fields(experiment).items() if key != "folder"}
    data, origins = apply_overrides(data, experiment.origins, overrides)
    return experiment_from(data, experiment.folder, origins)
