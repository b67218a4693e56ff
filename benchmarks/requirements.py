"""Action masks, `require` and rules that remember: what they cost, and how well the agents learn under them."""

import json
import shutil
from functools import partial
from tempfile import mkdtemp
from time import process_time
from typing import Any

import gymnasium
import numpy as np
from scipy.optimize import brentq, linprog

from benchmarks.harness import OUT, ROOT, SEEDS, cached, column, each, main, publish, read, spread, trained
from benchmarks.tasks import limited_actions
from benchmarks.tasks.limited_actions import BOOKS, POWER, limited_power, masked
from rllib_ntk import ConstrainedPGConfig, load_policy
from rllib_ntk.experiment.loading import experiment_from, load_experiment

HOME, THREE, EPISODES = limited_actions.__name__, SEEDS[:3], 100
UPDATES, TURNS = 4, 4
JOINTS = {"env": f"{HOME}:Idle", "env_config": {"actions": 17, "joints": True}}
AS_RULES = [{"when": f"obs[{i}] > -0.5", "action": {i: [-0.5, 0.5]}, "at_least": 1} for i in range(17)]
AS_REQUIRES = [{"require": f"abs(action[{i}] - obs[{i}]) <= 0.3"} for i in range(17)]
REST = {
    "when": "steps_since(action != main and previous(action == main)) <= 5",
    "action": "main",
    "at_most": 0,
}
COSTS = {
    "17 joints, each within 0.3 of a feature, by `require`": (JOINTS, {"constraints": AS_REQUIRES}),
    "17 joints, each with a rule that fires on three steps of four": (JOINTS, {"constraints": AS_RULES}),
    "The same rules on Humanoid": (
        {"env": "Humanoid-v4"},
        {"constraints": [rule | {"action": {i: [-0.2, 0.2]}} for i, rule in enumerate(AS_RULES)]},
    ),
    "A mask over 1,400 actions": (
        {"env": f"{HOME}:Idle", "env_config": {"actions": 1400}},
        {"action_mask": "info.mask"},
    ),
    "LunarLander: rest five steps after stopping": ({"env": "LunarLander-v3"}, {"constraints": [REST]}),
    "LunarLander: at most three uses": (
        {"env": "LunarLander-v3"},
        {"constraints": [{"when": "so_far(action == left) >= 3", "action": "left", "at_most": 0}]},
    ),
    "The continuous lander: a rate limit": (
        {"env": "LunarLanderContinuous-v3"},
        {"constraints": [{"require": "abs(action[1] - previous(action[1])) <= 0.1"}]},
    ),
}
MASKED_STEPS, POWER_STEPS = 100_000, 100_000


def costs() -> None:
    rows, scratch = [], mkdtemp()
    for label, (plain, more) in COSTS.items():
        experiments = [
            experiment_from(keys | {"algorithm": {"batch_steps": 512}}, None)
            for keys in (plain | more, plain)
        ]
        algos, times = (
            [
                ConstrainedPGConfig.from_experiment(one).run(out=mkdtemp(dir=scratch)).build_algo()
                for one in experiments
            ],
            np.zeros((2, TURNS + 1)),
        )
        for turn in range(TURNS + 1):
            for side, algo in enumerate(algos):
                started, algo.finishes_itself = process_time(), False
                for _ in range(UPDATES):
                    algo.train()
                times[side, turn] = (process_time() - started) / UPDATES / 512 * 1e6
        for algo in algos:
            algo.stop()
        with_, without = times[:, 1:]
        rows.append(
            {
                "µs per step of training": label,
                "With": spread(with_),
                "Without": spread(without),
                "Ratio": spread(with_ / without, 2),
            }
        )
    shutil.rmtree(scratch)
    publish("requirement-costs", rows)


def _mean_return(env: gymnasium.Env, act: Any, episodes: int) -> float:
    total = 0.0
    for seed in range(episodes):
        (observation, _), over = env.reset(seed=seed), False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total, over = total + float(reward), terminated or truncated
    return total / episodes


def _ours(label: str, keys: dict[str, Any], seed: int) -> Any:
    """The policy, and the figures of its training."""
    file, BOOKS["broken"] = OUT / f"{label}-{seed}.json", 0
    file.write_text(json.dumps(keys))
    folder = trained(label, str(file), seed)
    return load_policy(folder), cached(
        folder / "books.json", lambda: BOOKS | {"seconds": read(folder / "cpu.json")["total"]}
    )


def _theirs(model: Any, steps: int) -> dict[str, Any]:
    started, BOOKS["broken"] = process_time(), 0
    model.learn(steps)
    return BOOKS | {"seconds": process_time() - started}


def with_a_mask(name: str, ours: bool, seed: int) -> dict[str, Any]:
    def measured() -> dict[str, Any]:
        from sb3_contrib import MaskablePPO

        env = masked(name)
        if ours:
            keys = {"env": f"{HOME}:masked", "env_config": {"name": name}, "action_mask": "info.action_mask"}
            policy, found = _ours(f"masked-{name}", keys | {"stop": {"env_steps": MASKED_STEPS}}, seed)
            return found | {
                "return": _mean_return(env, lambda seen: policy.act(seen, mask=env.action_masks()), EPISODES)
            }
        found = _theirs(model := MaskablePPO("MlpPolicy", env, seed=seed, device="cpu"), MASKED_STEPS)
        return found | {
            "return": _mean_return(
                env, lambda seen: int(model.predict(seen, action_masks=env.action_masks())[0]), EPISODES
            )
        }

    return cached(OUT / "peers" / f"masked-{name}-{ours}-{seed}.json", measured)


def _row(label: str, runs: list[dict[str, Any]], digits: int = 0) -> dict[str, Any]:
    return {
        "": label,
        "Return": spread((run["return"] for run in runs), digits),
        "CPU seconds": spread(run["seconds"] for run in runs),
        "Steps that broke a limit": sum(run["broken"] for run in runs),
    }


def masks() -> None:
    sides = {"ours": True, "MaskablePPO": False}
    publish(
        "masks",
        [
            _row(f"{name}, {label}", each(partial(with_a_mask, name, ours), THREE), 1)
            for name in ("Taxi-v3", "knapsack")
            for label, ours in sides.items()
        ],
    )


class _Projected(gymnasium.Wrapper):
    """The nearest action within the limit on power: soft thresholding, by the least amount that is enough."""

    def step(self, action: np.ndarray) -> Any:
        joints, limit, power = POWER[self.unwrapped.spec.id]
        speeds, limit = self.env.seen[0][joints], limit * (1 - 1e-6)

        def shrunk(amount: float) -> np.ndarray:
            return np.where(
                power(speeds * action) > 0,
                np.sign(action) * np.maximum(abs(action) - amount * abs(speeds), 0),
                action,
            )

        def excess(amount: float) -> float:
            return power(speeds * shrunk(amount)).sum() - limit

        return self.env.step(shrunk(brentq(excess, 0, 10)) if excess(0) > 0 else action)


def with_limited_power(name: str, ours: bool, seed: int) -> dict[str, Any]:
    def measured() -> dict[str, Any]:
        from stable_baselines3 import SAC

        env, (joints, limit, power) = limited_power(name), POWER[name]
        if ours:
            form = "abs({})" if power is np.abs else "max({}, 0)"
            terms = [
                form.format(f"obs[{place}] * action[{i}]")
                for i, place in enumerate(range(joints.start, joints.stop))
            ]
            keys = {
                "env": f"{HOME}:limited_power",
                "env_config": {"name": name},
                "constraints": [{"require": f"{' + '.join(terms)} <= {limit}"}],
            }
            policy, found = _ours(
                f"power-{name}",
                keys | {"algorithm": {"loss": "off_policy"}, "stop": {"env_steps": POWER_STEPS}},
                seed,
            )
            return found | {"return": _mean_return(env, partial(policy.act, deterministic=True), 10)}
        found = _theirs(
            model := SAC(
                "MlpPolicy", env := _Projected(env), learning_starts=10_000, seed=seed, device="cpu"
            ),
            POWER_STEPS,
        )
        return found | {
            "return": _mean_return(env, lambda seen: model.predict(seen, deterministic=True)[0], 10)
        }

    return cached(OUT / "peers" / f"power-{name}-{ours}-{seed}.json", measured)


def power() -> None:
    sides = {"our off-policy agent": True, "Zoo SAC behind a projection": False}
    publish(
        "power",
        [
            _row(
                f"{name}, {label}",
                each(partial(with_limited_power, name, ours), THREE if ours else SEEDS[:1]),
            )
            for name in POWER
            for label, ours in sides.items()
        ],
    )


def _best_profit(battery: Any) -> float:
    """Of a linear program that knows the episode's prices and loads in advance."""
    hours = len(battery.prices) - 1
    sums, changes = np.tri(hours), np.eye(hours) - np.eye(hours, k=-1)
    limits = np.repeat([40 - battery.level, battery.level, 5, 5], hours)
    bounds = [(-10, min(10, 12 - float(load))) for load in battery.loads[:hours]]
    return -linprog(
        battery.prices[:hours], np.vstack([sums, -sums, changes, -changes]), limits, bounds=bounds
    ).fun


def example(name: str, seed: int) -> dict[str, Any]:
    """A budget that no episode can break has the run add up the environment's own flag, and moves no multiplier."""
    file = ROOT / "examples" / f"{name}.yaml"
    experiment = load_experiment(file)
    books = [
        *(budget.to_json() for budget in experiment.budgets),
        {"name": "broken", "cost": "info.broken", "at_most": 1000},
    ]
    folder = trained(f"example-{name}", str(file), seed, {"budgets": books})
    summary, env = read(folder / "summary.json"), experiment.make_env()
    found = {
        "return": summary["judged"]["mean_return"],
        "seconds": read(folder / "cpu.json")["total"],
        "met": summary["met"],
    }
    if name == "battery":
        found["return"] *= 100 / np.mean(
            [env.reset(seed=number) and _best_profit(env.unwrapped) for number in range(EPISODES)]
        )
    return found | {"broken": int(column(folder / "episodes.csv", "broken").sum())}


def examples() -> None:
    labels = {"battery": "`battery.yaml`, in % of the optimum", "inventory": "`inventory.yaml`"}
    runs = {label: each(partial(example, name), THREE) for name, label in labels.items()}
    publish(
        "examples",
        [
            _row(label, own) | {"All met": f"{sum(run['met'] for run in own)} of {len(own)}"}
            for label, own in runs.items()
        ],
    )


if __name__ == "__main__":
    main(__doc__, costs, masks, power, examples)
