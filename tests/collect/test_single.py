import numpy as np
import pytest

from rllib_ntk import Budget, EnvironmentFault
from rllib_ntk.collect import single as collector
from rllib_ntk.collect.collector import Request
from rllib_ntk.collect.rollout import Rollout
from tests.short_training import Training
from tests.tiny_envs import Faulty, Lottery, Plane, Toll

BUDGETS = [
    Budget(cost="info.cost", at_most=1),
    Budget(cost="info.cost", at_most=1, over="mean"),
    Budget(cost="info.cost", at_most=1, over="discounted", gamma=0.8),
    Budget(stay_in="x < 0.8", probability=0.9),
]


def lottery(log, envs=4, budgets=(), **keys):
    return Training(lambda: Lottery(log, **keys), budgets=budgets, envs=envs).collector


@pytest.mark.parametrize("request_", [{"steps": 30}, {"episodes": 3}, {"steps": 30, "episodes": 2}], ids=str)
def test_short_episodes_are_not_favoured(request_):
    log = []
    source = lottery(log, lengths=(1, 9))
    batches = [source.sample(Request(**request_)) for _ in range(100)]
    lengths = [episode.length for batch in batches for episode in batch.episodes]
    under_way = sum(episode.length for episode in batches[-1].unfinished)

    assert lengths == [len(steps) for steps in log]
    assert sum(lengths) + under_way == sum(map(len, batches))
    assert np.mean(lengths) == pytest.approx(5, abs=3 * 4 / len(lengths) ** 0.5)


@pytest.mark.parametrize("envs", [1, 4])
@pytest.mark.parametrize("count", [1, 3, 10])
def test_a_batch_is_exactly_what_was_asked_for(envs, count):
    assert len(lottery([], envs).sample(Request(steps=count))) == count
    batch = lottery([], envs).sample(Request(episodes=count))
    assert len(batch.episodes) == batch.last.sum() == count and not batch.unfinished


@pytest.mark.parametrize("steps", [1, 7, 100])
def test_episode_totals_equal_a_plain_loop_wherever_batches_cut(steps):
    log = []
    source = lottery(log, budgets=BUDGETS)
    batch = Rollout.join([source.sample(Request(steps)) for _ in range(300 // steps)])

    assert len(log) > 15
    for episode, played in zip(batch.episodes, log, strict=True):
        xs, rewards, costs = zip(*played, strict=True)
        discounted = sum(0.8**t * cost for t, cost in enumerate(costs))
        assert episode.total_reward == pytest.approx(sum(rewards))
        left = float(max(played.start, *xs) >= 0.8)
        assert episode.costs == pytest.approx((sum(costs), np.mean(costs), discounted, left))
    assert np.all(np.diff([episode.ended_at for episode in batch.episodes]) > 0)


def test_stretches_are_contiguous_and_settle_after_the_first_exit():
    source = lottery([], envs=1, budgets=BUDGETS[-1:])
    batch = Rollout.join([source.sample(Request(7)) for _ in range(30)])
    reached = np.roll(batch.observations, -1, 0)
    reached[batch.last] = batch.reached
    ended, left, clock = batch.terminated | batch.truncated, False, 0

    np.testing.assert_array_equal(reached[:-1][~ended[:-1]], batch.observations[1:][~ended[:-1]])
    for t, outside in enumerate(
        (reached[:, 0] >= 0.8) | ((batch.observations[:, 0] >= 0.8) & (batch.timesteps == 0))
    ):
        assert (batch.timesteps[t], batch.settled[t, 0], batch.costs[t, 0]) == (
            clock,
            left,
            outside and not left,
        )
        left, clock = (False, 0) if ended[t] else (left or outside, clock + 1)


def test_a_cost_key_that_is_sometimes_absent_is_zero_there():
    batch = Training(lambda: Toll(price=3.0), budgets=BUDGETS[:1]).collector.sample(Request(40))
    assert batch.info_seen == ["cost", "cost != 0"]
    np.testing.assert_array_equal(batch.costs[:, 0], 3 * batch.actions)


def test_waiting_for_an_endless_episode_ends(monkeypatch):
    monkeypatch.setattr(collector, "MAX_WAIT", 25)
    source = Training(lambda: Toll(length=None), envs=2).collector
    for length in 25, 50:
        assert [episode.length for episode in source.sample(Request(episodes=2)).unfinished] == [length] * 2


def crash(*result):
    raise KeyError("wheel")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda _, *rest: ([0, np.nan], *rest), "y = nan"),
        (lambda _, *rest: ([-np.inf, 0], *rest), "x = -inf"),
        (lambda seen, _, *rest: (seen, np.nan, *rest), "a reward of nan"),
        (lambda seen, _, *rest: (seen, np.inf, *rest), "a reward of inf"),
        (lambda *result: (*result[:4], {"cost": np.nan}), "cost.* is nan"),
        (crash, "KeyError.*wheel"),
    ],
)
def test_a_fault_names_the_episode_the_step_and_the_value(spoil, message):
    training = Training(lambda: Faulty(Plane(length=8), 8 + 3, spoil), budgets=BUDGETS[:1], envs=1)
    with pytest.raises(EnvironmentFault, match=f"episode 2, step 3: .*{message}"):
        training.run(1)
