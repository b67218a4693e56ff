from types import SimpleNamespace

import numpy as np
import torch
from gymnasium import spaces

from rllib_ntk import Budget
from rllib_ntk.collect.rollout import Episode
from rllib_ntk.train.candidates import MAX_BLOCKS, Candidates
from rllib_ntk.train.trainer import build_policy
from tests.short_training import problem_for, settings_with

STATES = np.random.default_rng(0).uniform(-1, 1, (20, 2))


def new_policy(seed=0, **settings):
    problem = problem_for(spaces.Discrete(3), budgets=[Budget(cost="x", at_most=1)])
    return build_policy(problem, settings_with(initialisation="pytorch", **settings), seed)


def scoring(total_reward=0.0, cost=2.0):
    return SimpleNamespace(episodes=[Episode(1, total_reward, 1, (cost,), None)])


def rescaled(policy, seed):
    """The same policy under other input statistics."""
    mean, scale = torch.tensor(np.random.default_rng(seed).uniform(0.2, 5, (2, 2)))
    policy.network.encoder.rescale(mean, scale, [policy.network.first_layer()])
    return policy.weights()


def logits(weights, **settings):
    policy = new_policy(**settings)
    policy.load_weights(weights)
    return policy.outputs(STATES).detach()


def test_one_policy_under_many_scalings_averages_to_itself():
    policy = new_policy()
    candidates, expected = Candidates(policy), policy.outputs(STATES).detach()
    for update in range(40):
        candidates.add(rescaled(policy, update), scoring(cost=0))
    shortlist = candidates.shortlist(policy.weights())

    assert len(shortlist) > 2
    for weights in shortlist.values():
        torch.testing.assert_close(logits(weights), expected, atol=1e-4, rtol=0)


def test_linear_policies_average_to_their_mean_logits():
    history = [rescaled(new_policy(seed, hidden=[]), seed) for seed in range(8)]
    candidates = Candidates(new_policy(hidden=[]))
    for weights in history:
        candidates.add(weights, scoring())
    average = candidates.shortlist(history[-1])["average of the last half"]
    torch.testing.assert_close(logits(average, hidden=[]), sum(logits(w, hidden=[]) for w in history[4:]) / 4)


def test_the_best_update_within_the_budget_is_listed_first():
    history = [new_policy(seed).weights() for seed in range(3)]
    candidates = Candidates(new_policy())
    for weights, batch in zip(
        history, [scoring(9, 2), scoring(5, 0.5), SimpleNamespace(episodes=[])], strict=True
    ):
        candidates.add(weights, batch)
    shortlist = candidates.shortlist(history[-1])

    assert [name for name in shortlist if "updates" in name] == [
        f"average of updates {i} to {i}" for i in (1, 0)
    ]
    np.testing.assert_equal(shortlist["average of updates 1 to 1"], history[1])


def test_a_long_run_is_kept_in_a_bounded_number_of_blocks():
    policy = new_policy()
    candidates = Candidates(policy)
    for _ in range(150):
        candidates.add(policy.weights(), scoring())
        assert len(candidates.blocks) <= MAX_BLOCKS
    assert sum(block["updates"] for block in candidates.blocks) == 150
