"""Settle what `train` is to run, and where. Every mistake that can be seen beforehand is refused here."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from rllib_ntk.constraints.action_mask import unused_advice
from rllib_ntk.errors import InputError
from rllib_ntk.experiment.loading import dump_experiment, load_experiment
from rllib_ntk.experiment.schema import Experiment, Stop

RUNS = Path("runs")
_SECTIONS = ("env_config", "features", "actions", "define", "action_mask", "constraints", "budgets")


def plan(
    file: str, out: str | None, overrides: Sequence[str], resume: bool, say: Callable[[str], None]
) -> tuple[Experiment, str]:
    """The experiment and its folder. With `resume`, `file` may be the run folder itself."""
    given = None
    if resume and Path(file, "experiment.yaml").expanduser().is_file():
        out = out or file
    else:
        given = load_experiment(file, overrides)
        if source := given.unused_mask(given.problem()):
            say(unused_advice(source))
        dump_experiment(given)
    out = out or str(default_folder(Path(file).stem, resume))
    return _for_folder(given, out, overrides, resume, say), out


def default_folder(name: str, resume: bool) -> Path:
    """The first of runs/NAME, runs/NAME-2, ... that is free; or, to resume, the one before it."""
    last = RUNS / name
    for number in count(2):
        if not os.path.lexists(last):
            break
        following = RUNS / f"{name}-{number}"
        if resume and not os.path.lexists(following):
            break
        last = following
    return last


def _for_folder(
    given: Experiment | None, out: str, overrides: Sequence[str], resume: bool, say: Callable[[str], None]
) -> Experiment:
    # These import torch, which a mistake in the file should not have to wait for.
    from rllib_ntk.storage.migration import migrated
    from rllib_ntk.storage.mirror import MirroredFolder, folder_at
    from rllib_ntk.storage.progress import Progress
    from rllib_ntk.train.run import checkpoint_to_resume

    folder = folder_at(out)
    with ExitStack() as stack:
        if isinstance(folder, MirroredFolder):
            stack.callback(folder.release)
            folder.claim()
        elif not os.path.isdir(nearest := next(filter(os.path.exists, (folder.path, *folder.path.parents)))):
            raise InputError(f"--out: {nearest} is a file. Give a folder.")
        if given and not (resume and folder.is_under_way()):
            checkpoint_to_resume(folder, given, resume)
            return given
        stored = folder.experiment(overrides, latest=True)
        if given and given.code_folder and given.env == stored.env:  # the project may have moved
            stored = stored.model_copy(update={"folder": given.folder})
        problem = stored.problem()
        state = checkpoint_to_resume(folder, stored, resume)
    if given:
        _compare(given, stored, folder.name, say)
        # A run that has reached its stop can only be meant to go on to the file's.
        if stored.stop == Stop() or (
            state and Progress(**migrated(state, problem)["progress"]).reached(stored.stop)
        ):
            return stored.model_copy(update={"stop": given.stop})
    if stored.stop == Stop():
        raise InputError(f"stop: the run in {folder.name} has none. Give one, like --set stop.episodes=200.")
    return stored


def _compare(given: Experiment, stored: Experiment, out: str, say: Callable[[str], None]) -> None:
    """A resumed run keeps its own experiment. It must not do so silently."""
    if given.env != stored.env and ":" not in given.env:  # code is stored under its full path
        raise InputError(
            f"env: the run in {out} was trained on {stored.env}, not {given.env}. Choose another --out."
        )
    changed = [section for section in _SECTIONS if getattr(given, section) != getattr(stored, section)]
    changed += [
        f"algorithm.{key}"
        for key in sorted(given.algorithm.model_fields_set)
        if getattr(given.algorithm, key) not in (None, getattr(stored.algorithm, key))
    ]
    if changed:
        say(f"The run keeps its own {', '.join(changed)}, not the file's. To change an entry, use --set.")
