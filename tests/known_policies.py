"""Experiments on tiny environments, and policies whose probabilities are known exactly."""

import numpy as np

from rllib_ntk.experiment.loading import experiment_from
from rllib_ntk.train.trainer import build_policy


def experiment_on(env, constraints=(), budgets=(), algorithm=None, **env_config):
    return experiment_from(
        {
            "env": env,
            "env_config": env_config,
            "features": ["x", "y"],
            "constraints": list(constraints),
            "budgets": list(budgets),
            "algorithm": {"hidden": [], "enforce": "project", "guard": True} | (algorithm or {}),
        },
        None,
    )


def fixed_policy(experiment, probabilities, slopes=0.0):
    """Its logits are log(probabilities) + slopes · x."""
    policy = build_policy(experiment.problem(), experiment.algorithm)
    weights = policy.weights()
    weights["network.mlp.0.weight"][:] = 0
    weights["network.mlp.0.weight"][:, 0] = slopes
    weights["network.mlp.0.bias"][:] = np.log(np.maximum(probabilities, 1e-30))
    policy.load_weights(weights)
    return policy


def by_name(entries):
    return {entry["name"]: entry for entry in entries}
