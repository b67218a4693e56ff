"""Stepping environments with a policy. To add a way, subclass `Collector` and list it here."""

import numpy as np

from rllib_ntk.collect.collector import Actor, Collector, Copies
from rllib_ntk.collect.single import SingleCollector
from rllib_ntk.collect.vector import VectorCollector
from rllib_ntk.constraints.problem import Problem

COLLECTORS: list[type[Collector]] = [VectorCollector, SingleCollector]


def collector_for(
    envs: Copies, count: int, problem: Problem, policy: Actor, seed: np.random.SeedSequence
) -> Collector:
    """The first kind of collector that takes these environments, to step `count` of them."""
    return next(kind for kind in COLLECTORS if kind.takes(envs[0]))(envs, count, problem, policy, seed)
