"""The Tune actor of a sweep. It runs one Algorithm after another, as starting a process takes seconds."""

import json
import logging
from typing import Any, ClassVar

from ray import tune
from ray.tune.result import AUTO_RESULT_KEYS

from rllib_ntk.cluster.runtime_env import relocated
from rllib_ntk.experiment.sweep import Sweep
from rllib_ntk.rllib.algorithm import ConstrainedPG
from rllib_ntk.rllib.config import ConstrainedPGConfig
from rllib_ntk.storage.locations import joined
from rllib_ntk.storage.sweeps import TrialRecord


class SweepTrial(tune.Trainable):
    """Its config is {"start": {"folder", "seed", "parameters"}}. It goes on from whatever its run folder holds.

    A run is finished inside `step`, never on the way out: Tune stops an actor in the same way whether its trial
    is over or only paused, and may kill it after ten seconds.
    """

    sweep: ClassVar[Sweep]
    location: ClassVar[str]

    @classmethod
    def of(cls, sweep: Sweep, location: str) -> type[SweepTrial]:
        return type("ConstrainedPGTrial", (cls,), {"sweep": sweep, "location": location})

    @classmethod
    def algorithm_config(cls, config: dict[str, Any]) -> ConstrainedPGConfig:
        experiment = cls.sweep.experiment(config["start"]["parameters"], config["start"]["seed"])
        if experiment.folder and not experiment.folder.is_dir():
            experiment = relocated(experiment)
        cpus = cls.sweep.file.cpus_per_trial
        return ConstrainedPGConfig.from_experiment(experiment).resources(num_cpus_for_main_process=cpus)

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return ConstrainedPG.default_resource_request(cls.algorithm_config(config).to_dict())

    def __repr__(self) -> str:
        return self.trial_name  # what the dashboard calls the actor

    def setup(self, config: dict[str, Any]) -> None:
        logging.getLogger("ray").setLevel(logging.WARNING)  # or each of PBT's checkpoints is announced
        self._algorithm: ConstrainedPG | None = None
        self._unsaved = self._stops_early = False
        self._last_state: dict[str, Any] | None = None

    @property
    def algorithm(self) -> ConstrainedPG:
        """Built on first use. Tune may set an actor up for a trial and then run the trial on another one."""
        if self._algorithm is None:
            # Not the config's folder: PBT hands a trial the config of the one it clones.
            config = self.algorithm_config(self.config).run(
                out=joined(self.location, self.trial_name), resume=True
            )
            config.waits_for_folder = True
            self._algorithm = config.build_algo()
            self._algorithm.finishes_itself = False
        return self._algorithm

    def stop_early(self) -> None:
        self._stops_early = True

    def step(self) -> dict[str, Any]:
        self._unsaved = False  # an update that fails half-way must not be saved
        if self._stops_early or self.algorithm.done:
            summary = self.algorithm.finish()
            self.cleanup()
            (record := TrialRecord("", {}, 0)).finish(summary)
            final = {"met": record.met, "final_return": record.mean_return, "score": record.score}
            return final | {"done": True, "summary": json.dumps(summary)}
        result = self.algorithm.train()
        self._unsaved = True
        # Tune fills in its own keys. And no scheduler should take a complete run for one to stop or to replace.
        left_out = {*AUTO_RESULT_KEYS, "config", "done", *["env_steps"] * self.algorithm.done}
        return {key: value for key, value in result.items() if key not in left_out}

    def hand_over(self) -> None:
        """Let go of the run folder now: a paused trial may go on in another actor while this one lies idle."""
        self._last_state = self._state()
        self.cleanup()

    def save_checkpoint(self, checkpoint_dir: str) -> dict[str, Any]:
        return self._state()

    def _state(self) -> dict[str, Any]:
        return self._last_state or self.algorithm.get_state()

    def load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.algorithm.set_state(checkpoint)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.setup(new_config)
        return True

    def cleanup(self) -> None:
        if self._unsaved:
            self.algorithm.save_run()
        if self._algorithm:
            self._algorithm.stop()
        self._unsaved, self._algorithm = False, None
