"""A run in progress: everything about it that is stored, from its first row to its verdicts."""

import hashlib
import json
import shutil
from collections.abc import Callable
from copy import deepcopy
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from rllib_ntk.collect.rollout import Rollout
from rllib_ntk.constraints.problem import Problem
from rllib_ntk.enforce import ENFORCERS
from rllib_ntk.envs.data import set_aside
from rllib_ntk.envs.making import FROM_PYTHON, import_path
from rllib_ntk.errors import InputError
from rllib_ntk.evaluate.history import History
from rllib_ntk.evaluate.standing import Standing, shortfall
from rllib_ntk.experiment.dumping import dump_experiment, essentials
from rllib_ntk.experiment.schema import Experiment
from rllib_ntk.policy.policy import Policy
from rllib_ntk.policy.storage import POLICY_FILE, policy_bytes
from rllib_ntk.storage.code_copy import code_files
from rllib_ntk.storage.folder import EXPERIMENT, EXTENSION, SUMMARY, RunFolder
from rllib_ntk.storage.migration import STATE_FORMAT, migrated
from rllib_ntk.storage.progress import Progress
from rllib_ntk.storage.recorder import Recorder
from rllib_ntk.storage.replay_log import ReplayLog
from rllib_ntk.train.candidates import Candidates, Weights
from rllib_ntk.train.ending import Ending
from rllib_ntk.train.origin import SHAPE

CHECKPOINT_SECONDS = 20


class Final(NamedTuple):
    """The policy that a finished run stands by, and its summary."""

    policy: Policy
    summary: dict[str, Any]


def checkpoint_to_resume(folder: RunFolder, experiment: Experiment, resume: bool) -> dict[str, Any] | None:
    """The state to go on from, or None to start afresh. Refuses whatever would overwrite or mix runs."""
    if not folder.checkpoints():  # a run writes one before anything else
        if POLICY_FILE in folder.taken() and resume:
            raise InputError(
                f"{folder.name} is incomplete: it has no checkpoint to resume from. Choose another --out."
            )
        if taken := folder.taken():
            raise InputError(
                f"{folder.name} holds no run to resume, and starting one there would overwrite its "
                f"{', '.join(taken)}. Choose another --out."
            )
        return None
    if folder.is_a_false_start() and not (resume and SUMMARY in folder.taken()):
        return None
    if not resume:
        raise InputError(
            f"{folder.name} already holds a run. Continue it with --resume, or choose another --out."
        )
    if state := folder.last_checkpoint():
        _refuse_changes(state["identity"], identity(experiment), folder)
    return state


def record_of(experiment: Experiment) -> str:
    """The text of experiment.yaml."""
    return dump_experiment(_storable(experiment))


def _storable(experiment: Experiment) -> Experiment:
    """An environment that has no import path trains, but cannot be made from what is stored."""
    if callable(experiment.env) and import_path(experiment.env) is None:
        return experiment.model_copy(update={"env": FROM_PYTHON})
    return experiment


def identity(experiment: Experiment) -> dict[str, Any]:
    """What a checkpoint's arrays and a run's columns depend on. Everything else may change on the way."""
    shape = {*SHAPE, "loss", "optimizer", "critic_hidden"}
    return {
        "env": experiment.env if isinstance(experiment.env, str) else None,
        "constraints": [[entry.kind, entry.name] for entry in experiment.constraints],
        "budgets": [entry.name for entry in experiment.budgets],
        "action_mask": experiment.action_mask,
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
    """Verdicts never lie beside another policy or experiment than the one that they are about.

    So a finished run that is taken further keeps its files until it finishes again, and meanwhile writes the new
    ones into `extension/`.
    """

    def __init__(self, folder: RunFolder, experiment: Experiment, problem: Problem, policy: Policy) -> None:
        self.folder, self.experiment, self.problem, self.policy = folder, experiment, problem, policy
        self.replays = experiment.algorithm.agent.replays
        self.replay = ReplayLog(folder, experiment.algorithm.replay_steps)
        self.recorder, self.candidates = Recorder(folder, problem), Candidates(policy, self.replays)
        self.origin: Weights | None = None  # of the trained policy that it started from
        self.final: Final | None = None  # set once the run is finished, until it is taken further
        self._record, self._code = record_of(experiment).encode(), dict(code_files(experiment, folder.path))
        code = {name: _digest(each.hex()) for name, each in self._code.items()}
        # All that verdicts depend on, besides the weights.
        self._judged_on = _digest([essentials(_storable(experiment)), code])
        self._code |= set_aside(experiment.env_config)[1]
        self._saved_at = monotonic()
        self.on_phase: Callable[[str], None] = lambda text: None  # told what the ending is doing

    @property
    def progress(self) -> Progress:
        return self.recorder.progress

    @property
    def summary(self) -> dict[str, Any] | None:
        return self.final.summary if self.final else None

    @property
    def latest_policy(self) -> Policy:
        """The policy that the user would get now: the judged one, if the run is finished."""
        if self.final:
            return self.final.policy
        self.policy.beyond = self.progress.features_beyond()
        return self.policy

    def standing(self, worst_margin: float | None) -> dict[str, float]:
        """For a scheduler: by how much the recent episodes miss the budgets and the network the points, and a score."""
        missed = shortfall(self.problem.limits, np.mean(self.progress.costs or [[]], axis=0))
        if (
            worst_margin is not None
            and worst_margin < -ENFORCERS[self.experiment.algorithm.enforce].tolerance
        ):
            missed -= worst_margin
        return {"shortfall": missed, "score": Standing(missed, self.progress.mean_return).score}

    def history(self) -> History:
        return self.folder.history(self.summary or self.counters())

    def begin(self, metrics: dict[str, Any], workers: dict[str, Any]) -> None:
        """The checkpoint comes first, and marks the folder as a run's."""
        self.folder.save_checkpoint(0, self.state(workers))
        self.recorder.begin(metrics)
        self._write_policy()
        self.folder.publish()

    def add(
        self, sampled_with: Weights, rollout: Rollout, metrics: dict[str, Any], seconds: float
    ) -> dict[str, Any]:
        self.final = None
        self.candidates.add(sampled_with, rollout)
        if self.replays:
            self.replay.add(rollout)
        return self.recorder.add(rollout, metrics, seconds)

    def start_over_from_new_weights(self) -> None:
        """Neither the verdicts nor averages of the earlier weights speak of them."""
        self.final, self.candidates = None, Candidates(self.policy, self.replays)

    @property
    def checkpoint_is_due(self) -> bool:
        return monotonic() - self._saved_at >= CHECKPOINT_SECONDS

    def state(self, workers: dict[str, Any]) -> dict[str, Any]:
        ours = {
            "format": STATE_FORMAT,
            "identity": identity(self.experiment),
            "rules": self._rules(),
            "memory": self._memory(),
            "origin": self.origin,
            "progress": self.progress.state(),
            "candidates": self.candidates.state(),
        }
        if self.final:
            ours["final"] = {
                "weights": self.final.policy.weights(),
                "summary": self.summary,
                "of": self._judged_on,
            }
        return ours | workers

    def portable_state(self, workers: dict[str, Any]) -> dict[str, Any]:
        """With all else that another folder needs in order to go on from it."""
        files = {"tables": self.recorder.tables(), "replay": self.replay.files(self.progress.env_steps)}
        return self.state(workers) | files

    def last_checkpoint(self) -> dict[str, Any]:
        state = self.folder.last_checkpoint()
        if state is None:
            raise InputError(f"{self.folder.name} has lost its checkpoints. Start again with another --out.")
        return state

    def load_state(self, state: dict[str, Any]) -> dict[str, Any]:
        """Returns it in the present format. A state from elsewhere brings its `tables`."""
        _refuse_changes(state["identity"], identity(self.experiment), self.folder)
        state = migrated(state, self.problem)
        if (remembered := state.get("memory", [])) != self._memory():
            before, now = (", ".join(names) or "nothing" for names in (remembered, self._memory()))
            raise InputError(
                f"constraints: the run in {self.folder.name} remembers {before}, so it cannot go on remembering "
                f"{now}. Change that back, or start a new run with --from."
            )
        for name, content in state.get("tables", {}).items():
            self.folder.write(name, content)
        if "replay" in state:
            self.replay.adopt(state["replay"])
        progress = Progress(**deepcopy(state["progress"]))
        if state["rules"] not in (None, self._rules()):
            progress.fired, progress.lost = {}, {}
        self.recorder.rewind(progress)
        self.candidates.load_state(state["candidates"])
        self.final, self.origin = None, state.get("origin")
        if (final := state.get("final")) and final["of"] == self._judged_on:
            self.final = Final(deepcopy(self.latest_policy), final["summary"])
            self.final.policy.load_weights(final["weights"])
        return state

    def save(self, workers: dict[str, Any]) -> None:
        """A checkpoint and the latest policy, with a summary that says whether that has been judged."""
        self.replay.flush(self.progress.env_steps)
        self.folder.save_checkpoint(self.progress.updates, self.state(workers))
        self._write_policy()
        self.folder.publish(must=bool(self.final))
        self._saved_at = monotonic()

    def finish(self, workers: dict[str, Any], player: Any, finisher: Callable[..., Any]) -> dict[str, Any]:
        """Save the policy that the run stands by. Training, if it goes on, does so from the last one trained."""
        self.save(workers)
        policy = deepcopy(self.latest_policy)
        ending = Ending(
            self.experiment, policy, self.progress, self.history(), self.on_phase, finisher, player
        )
        found = ending.run(self.candidates, workers["learner"]["enforcer"], self.origin)
        self.final = Final(policy, self.counters() | {"finished": True} | found)
        self.recorder.close()
        self.save(workers)
        return self.final.summary

    def counters(self) -> dict[str, Any]:
        """The summary of a run that has not been judged."""
        names = "updates episodes env_steps seconds mean_return outcomes conflicts shrunk_updates info_seen"
        return {"finished": False, "stopped_by": self.progress.reached(self.experiment.stop)} | {
            name: getattr(self.progress, name) for name in names.split()
        }

    def _write_policy(self) -> None:
        folder, content, judged = self.folder, policy_bytes(self.latest_policy), self.folder.is_judged()
        files = {EXPERIMENT: self._record, POLICY_FILE: content}
        if judged and not self.final:
            for name, each in files.items():
                folder.write(f"{EXTENSION}/{name}", each)
            folder.write_summary(self.counters(), f"{EXTENSION}/{SUMMARY}")
            return
        changed = {name: each for name, each in (self._code | files).items() if not folder.holds(name, each)}
        if judged and changed:
            folder.write_summary(self.counters())
            folder.publish()
        for name, each in changed.items():
            folder.write(name, each)
        digest = {"policy_sha256": hashlib.sha256(content).hexdigest()}
        folder.write_summary(self.final.summary | digest if self.final else self.counters())
        shutil.rmtree(folder.path / EXTENSION, ignore_errors=True)

    def _rules(self) -> str:
        """A digest of what decides where rules fire, and which of them yield."""
        return _digest(
            [
                self.problem.define,
                self.experiment.action_mask,
                [entry.to_json() for entry in self.problem.constraints],
            ]
        )

    def _memory(self) -> list[str]:
        return self.problem.monitors.names + self.problem.costs.monitors.names


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()
