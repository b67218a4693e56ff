"""A few updates without Ray, with settings that do not follow the product's defaults."""

import numpy as np
import torch

from rllib_ntk.collect.collector import Request
from rllib_ntk.collect.single import SingleCollector
from rllib_ntk.constraints.problem import Problem
from rllib_ntk.enforce.distillation import ROUNDS, Distillation
from rllib_ntk.experiment.settings import Settings
from rllib_ntk.spaces.actions import ActionLayout
from rllib_ntk.spaces.observations import ObservationLayout
from rllib_ntk.train.trainer import Trainer, build_policy
from tests.tiny_envs import SQUARE

torch.set_num_threads(1)  # networks this small only lose time to threads

SETTINGS = {
    "loss": "ppo",
    "enforce": "project",
    "guard": True,
    "hidden": [32],
    "activation": "relu",
    "scale_inputs": True,
    "initialisation": "uniform_policy",
    "critic_hidden": [16],
    "optimizer": "adam",
    "lr": 1e-2,
    "critic_lr": 1e-2,
    "gamma": 0.9,
    "gae_lambda": 0.8,
    "clip": 0.2,
    "entropy": 0.0,
    "minibatch": 10_000,
    "epochs": 4,
    "margin": 0.5,
    "penalty": 0.0,
    "adaptive_pace": False,
}
PAPER = {
    "loss": "reinforce",
    "enforce": "fictitious_returns",
    "guard": False,
    "optimizer": "sgd",
    "scale_inputs": False,
    "initialisation": "pytorch",
    "precision": "float64",
    "epochs": 1,
}


def settings_with(**changes):
    return Settings(**SETTINGS | changes).resolved()


def problem_for(actions, constraints=(), budgets=(), space=SQUARE):
    """The two features of the square are called x and y."""
    observations = ObservationLayout.from_space(space, ["x", "y"] if space.shape == (2,) else None)
    return Problem(observations, ActionLayout.from_space(actions), {}, constraints, budgets)


def policy_for(actions, constraints=(), seed=0, **settings):
    """Untrained, and far from uniform."""
    settings = settings_with(**{"initialisation": "pytorch"} | settings)
    return build_policy(problem_for(actions, constraints), settings, seed)


def distil_on(policy, memory, env_steps, explored):
    """As the end of a run does."""
    distillation = Distillation(policy, memory, 0.5, env_steps, np.random.default_rng(0))
    return distillation.steps and all(distillation.round(explored if n else None) for n in range(ROUNDS))


class Training:
    """A policy with its trainer and collector, after update 0."""

    def __init__(self, make_env, constraints=(), budgets=(), envs=8, seed=0, **settings):
        self.envs = [make_env() for _ in range(envs)]
        self.problem = problem_for(
            self.envs[0].action_space, constraints, budgets, self.envs[0].observation_space
        )
        self.settings = settings_with(**settings)
        self.policy = build_policy(self.problem, self.settings, seed)
        for_trainer, for_sampler = np.random.SeedSequence(seed).spawn(2)
        self.trainer = Trainer(self.policy, self.settings, for_trainer)
        self.collector = SingleCollector(self.envs, envs, self.problem, self.policy, for_sampler)
        self.figures = [self.trainer.start(self.collector.start_states(16))]

    def run(self, updates, steps=128, episodes=None):
        for _ in range(updates):
            self.batch = self.collector.sample(Request(None if episodes else steps, episodes))
            self.figures.append(self.trainer.update(self.batch))
        return self

    def column(self, name):
        """One figure, over the updates after update 0."""
        return np.array([figures[name] for figures in self.figures[1:]])

    def is_finite(self):
        weights = list(self.policy.weights().values())
        figures = [self.column(name) for name in ("multipliers", "costs", "entropy", "policy_loss")]
        return all(np.isfinite(values).all() for values in weights + figures)
