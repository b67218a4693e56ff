"""For a Box whose bounds are far wider than its useful actions. Gradient steps narrow the noise too slowly."""

import numpy as np

from rllib_ntk.collect.rollout import Rollout
from rllib_ntk.core.process_group import ProcessGroup
from rllib_ntk.policy.heads import Product
from rllib_ntk.policy.policy import Policy

GENEROUS, NARROWEST = 10.0, 0.2  # a half-width and a deviation, in the environment's units
# Correlations of the noise's size. The latter is two standard errors of 512 steps.
WITH_REWARD, WITH_ADVANTAGE = -0.7, -0.09
FACTOR = 0.5
SLOWS_FROM = 0.2  # below this share, the learning rate falls too: steps must not outgrow the noise
LEAST_STEPS = 256


def too_wide(policy: Policy, rollout: Rollout, advantages: np.ndarray, group: ProcessGroup) -> np.ndarray:
    """bool [ordered parts]: those with generous bounds, if their noise is much of what decides the reward."""
    head, actions = policy.head, policy.problem.actions
    wide = (~actions.whole & (actions.half_width > GENEROUS))[actions.is_ordered]
    wide &= len(rollout) >= LEAST_STEPS
    if not (isinstance(head, Product) and wide.any()):
        return wide
    mean, std = head.mean_and_std(policy.finite_outputs(rollout.observations))
    wide &= std > NARROWEST
    noise = ((rollout.actions[:, actions.is_ordered] - mean) / std)[:, wide]
    with np.errstate(invalid="ignore", divide="ignore"):  # a constant has no correlation
        found = np.corrcoef([np.square(noise).sum(1), rollout.rewards, advantages])[0, 1:]
    if group.size > 1:  # their hardware may round differently
        found = group.broadcast(policy.tensor(found)).numpy(force=True)
    return wide & (found < [WITH_REWARD, WITH_ADVANTAGE]).all()
