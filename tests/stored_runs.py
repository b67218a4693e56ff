"""Real run folders, trained for a few updates without Ray."""

from contextlib import closing

from rllib_ntk.experiment.loading import experiment_from
from rllib_ntk.learning.sampler import Sampler
from rllib_ntk.learning.seeds import stream
from rllib_ntk.learning.trainer import Trainer, build_policy
from rllib_ntk.runs.folder import RunFolder
from rllib_ntk.runs.run import Run
from tests.short_training import SETTINGS


def stored_run(path, updates=3, finished=False, algorithm=None, **keys):
    """`keys` are those of an experiment file."""
    settings = SETTINGS | {"judge_episodes": 8, "repair_seconds": 1} | (algorithm or {})
    return train_into(path, experiment_from({"algorithm": settings, **keys}, None), updates, 128, finished)


def train_into(path, experiment, updates, steps, finished):
    problem, seed = experiment.problem(), experiment.seed
    policy = build_policy(problem, experiment.algorithm, seed)
    trainer = Trainer(policy, experiment.algorithm, stream(seed, "learner"))
    run, envs = Run(RunFolder(path), experiment, problem, policy), [experiment.make_env() for _ in range(4)]
    with closing(Sampler(envs, problem, policy, stream(seed, "runner"))) as sampler, closing(run.recorder):
        run.begin(trainer.start(sampler.start_states(8)), {"learner": trainer.state()})
        for _ in range(updates):
            weights, batch = policy.weights(), sampler.sample(steps)
            run.add(weights, batch, trainer.update(batch), 0.1)
        (run.finish if finished else run.save)({"learner": trainer.state()})
    return path
