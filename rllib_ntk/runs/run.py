"""A run in progress: everything about it that is stored, from its first row to its verdicts."""

from copy import deepcopy
from time import monotonic
from typing import Any

from rllib_ntk.constraints.problem import Problem
from rllib_ntk.envs.making import FROM_PYTHON, import_path
from rllib_ntk.errors import InputError
from rllib_ntk.experiment.loading import dump_experiment
from rllib_ntk.experiment.schema import Experiment
from rllib_ntk.learning.batch import Batch
from rllib_ntk.learning.teacher import Memory
from rllib_ntk.policy.policy import Policy
from rllib_ntk.policy.storage import POLICY_FILE, policy_bytes
from rllib_ntk.runs.candidates import Candidates, Weights
from rllib_ntk.runs.code_copy import code_files
from rllib_ntk.runs.finishing import finish
from rllib_ntk.runs.folder import EXPERIMENT, RunFolder
from rllib_ntk.runs.progress import Progress
from rllib_ntk.runs.recorder import Recorder

CHECKPOINT_SECONDS = 20


def checkpoint_to_resume(folder: RunFolder, experiment: Experiment, resume: bool) -> dict[str, Any] | None:
    """The state to go on from, or None to start afresh. Refuses whatever would overwrite or mix runs."""
    if not folder.holds_a_run() or (not resume and folder.is_a_false_start()):
        return None
    if not resume:
        raise InputError(
            f"{folder.name} already holds a run. Continue it with --resume, or choose another --out."
        )
    state = folder.last_checkpoint()
    if state is None and (folder.path / POLICY_FILE).exists():
        raise InputError(
            f"{folder.name} is incomplete: it has no checkpoint to resume from. Choose another --out."
        )
    if state is not None:
        _refuse_changes(state["identity"], identity(experiment), folder)
    return state


def record_of(experiment: Experiment) -> str:
    """The text of experiment.yaml. An environment that has no import path trains, but cannot be made from it."""
    if callable(experiment.env) and import_path(experiment.env) is None:
        experiment = experiment.model_copy(update={"env": FROM_PYTHON})
    return dump_experiment(experiment)


def identity(experiment: Experiment) -> dict[str, Any]:
    """What a checkpoint's arrays and a run's columns depend on. Everything else may change on the way."""
    shape = {"loss", "optimizer", "hidden", "activation", "network", "rbf", "precision", "critic_hidden"}
    return {
        "env": experiment.env if isinstance(experiment.env, str) else None,
        "constraints": [[entry.kind, entry.name] for entry in experiment.constraints],
        "budgets": [entry.name for entry in experiment.budgets],
        **{
            f"algorithm.{key}": value for key, value in experiment.algorithm.model_dump(include=shape).items()
        },
    }


def _refuse_changes(stored: dict[str, Any], wanted: dict[str, Any], folder: RunFolder) -> None:
    for key, value in stored.items():
        # An environment that Python gave as a class is stored under another name, and can be moved.
        if value != wanted[key] and not (key == "env" and (None in (value, wanted[key]) or ":" in value)):
            raise InputError(
                f"{key}: the run in {folder.name} was trained with {value}, so it cannot go on with "
                f"{wanted[key]}. Change that back, or choose another --out."
            )


class Run:
    def __init__(self, folder: RunFolder, experiment: Experiment, problem: Problem, policy: Policy) -> None:
        self.folder, self.experiment, self.problem, self.policy = folder, experiment, problem, policy
        self.recorder, self.candidates = Recorder(folder, problem), Candidates(policy)
        self.summary: dict[str, Any] | None = None  # set once the run is finished, until it is taken further
        self._saved_at = monotonic()

    @property
    def progress(self) -> Progress:
        return self.recorder.progress

    def begin(self, figures: dict[str, Any]) -> None:
        self._write_experiment()
        self.recorder.begin(figures)

    def add(
        self, sampled_with: Weights, batch: Batch, figures: dict[str, Any], seconds: float
    ) -> dict[str, Any]:
        self.summary = None
        self.candidates.add(sampled_with, batch)
        return self.recorder.add(batch, figures, seconds)

    @property
    def checkpoint_is_due(self) -> bool:
        return monotonic() - self._saved_at >= CHECKPOINT_SECONDS

    def state(self, workers: dict[str, Any]) -> dict[str, Any]:
        ours = {
            "identity": identity(self.experiment),
            "progress": self.progress.state(),
            "candidates": self.candidates.state(),
        }
        return ours | workers

    def last_checkpoint(self) -> dict[str, Any]:
        state = self.folder.last_checkpoint()
        if state is None:
            raise InputError(f"{self.folder.name} has lost its checkpoints. Start again with another --out.")
        return state

    def load_state(self, state: dict[str, Any]) -> None:
        """A state from elsewhere brings its `tables`; one of this folder's own finds them here."""
        _refuse_changes(state["identity"], identity(self.experiment), self.folder)
        for name, content in state.get("tables", {}).items():
            self.folder.write(name, content)
        self.recorder.rewind(Progress(**state["progress"]))
        self.candidates.load_state(state["candidates"])
        self._write_experiment()
        self.summary = None

    def save(self, workers: dict[str, Any]) -> None:
        """A checkpoint, and the latest policy with a summary that says it has not been judged."""
        self.folder.save_checkpoint(self.progress.updates, self.state(workers))
        self.folder.write_summary(self._summary(finished=False))
        self.folder.write(POLICY_FILE, policy_bytes(self.policy))
        self.folder.publish()
        self._saved_at = monotonic()

    def finish(self, workers: dict[str, Any]) -> dict[str, Any]:
        """Save the policy that the run stands by. Training, if it goes on, does so from the checkpoint."""
        self.save(workers)
        policy = deepcopy(self.policy)
        memory = Memory(policy, self.experiment.algorithm.memory)
        memory.load_state(workers["learner"]["memory"])
        self.summary = self._summary(finished=True) | finish(
            self.experiment, policy, self.candidates, memory, self.progress
        )
        self.folder.write(POLICY_FILE, policy_bytes(policy))
        self.folder.write_summary(self.summary)
        self.recorder.close()
        self.folder.publish()
        return self.summary

    def _summary(self, finished: bool) -> dict[str, Any]:
        progress = self.progress
        counters = (
            "updates",
            "episodes",
            "env_steps",
            "seconds",
            "mean_return",
            "outcomes",
            "conflicts",
            "shrunk_updates",
        )
        return {"finished": finished, "stopped_by": progress.reached(self.experiment.stop)} | {
            name: getattr(progress, name) for name in counters
        }

    def _write_experiment(self) -> None:
        self.folder.write(EXPERIMENT, record_of(self.experiment).encode())
        for name, content in code_files(self.experiment, self.folder.path):
            self.folder.write(name, content)
