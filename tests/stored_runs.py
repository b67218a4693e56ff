"""Real run folders, trained for a few updates without Ray."""

from contextlib import closing

from rllib_ntk.collect.collector import Request
from rllib_ntk.collect.seeds import stream
from rllib_ntk.collect.single import SingleCollector
from rllib_ntk.experiment.loading import experiment_from
from rllib_ntk.storage.folder import RunFolder
from rllib_ntk.train.finisher import Finisher
from rllib_ntk.train.run import Run
from rllib_ntk.train.trainer import Trainer, build_policy
from tests.short_training import SETTINGS


def local_finisher(experiment, policy):
    finisher = Finisher(experiment, policy.problem, policy.device)
    return lambda method, **keywords: getattr(finisher, method)(**keywords)


def stored_run(path, updates=3, finished=False, algorithm=None, **keys):
    """`keys` are those of an experiment file."""
    settings = SETTINGS | {"judge_episodes": 8, "repair_seconds": 1} | (algorithm or {})
    return train_into(path, experiment_from({"algorithm": settings, **keys}, None), updates, 128, finished)


def train_into(path, experiment, updates, steps, finished):
    problem, seed = experiment.problem(), experiment.seed
    policy = build_policy(problem, experiment.algorithm, seed)
    trainer = Trainer(policy, experiment.algorithm, stream(seed, "learner"))
    run, envs = Run(RunFolder(path), experiment, problem, policy), [experiment.make_env() for _ in range(4)]
    collector = SingleCollector(envs, 4, problem, policy, stream(seed, "runner"))
    with closing(run.recorder):
        run.begin(trainer.start(collector.start_states(8)), {"learner": trainer.state()})
        for _ in range(updates):
            weights, batch = policy.weights(), collector.sample(Request(steps))
            run.add(weights, batch, trainer.update(batch), 0.1)
        if finished:
            run.finish({"learner": trainer.state()}, None, local_finisher(experiment, policy))
        else:
            run.save({"learner": trainer.state()})
    return path
