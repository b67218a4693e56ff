"""Runners for a stored run's policy, so that `evaluate` can use a cluster."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from os import PathLike

from rllib_ntk.cluster.startup import ensure_ray
from rllib_ntk.rllib.config import ConstrainedPGConfig
from rllib_ntk.rllib.playing import PooledPlayer
from rllib_ntk.rllib.workers import evaluation_runners
from rllib_ntk.storage.folder import RunFolder


@contextmanager
def remote_player(folder: str | PathLike[str], runners: int, address: str | None) -> Iterator[PooledPlayer]:
    """For `evaluate_run`. Without an `address` the runners are on this machine."""
    stored = RunFolder(folder).experiment()
    resources = stored.resources.model_copy(
        update={"env_runners": runners, "learners": 0, "gpus_per_learner": 0}
    )
    experiment = stored.model_copy(update={"resources": resources})
    ensure_ray(address, experiment=experiment)
    config = ConstrainedPGConfig.from_experiment(experiment)
    with closing(evaluation_runners(config, experiment, runners)) as pool:
        yield PooledPlayer(pool)
