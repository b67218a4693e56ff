"""The highway pilot under each way of using the same rules, and highway-env's stock task."""

import resource
import tempfile
from functools import partial
from time import process_time
from typing import Any

import numpy as np

from benchmarks.harness import OUT, SEEDS, cached, column, each, evaluated, main, publish, spread, trained
from rllib_ntk.envs.making import make_env

EPISODES, FRESH = 200, 300
LONG_RUN = 500_000  # steps: ten times the preset's
STOCK_EPISODES = 60

VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    "highway": ("highway", {}),
    "plain PPO": ("highway", {"algorithm.enforce": "none", "algorithm.guard": False}),
    "shield only": ("highway", {"algorithm.enforce": "none"}),
    "no guard": ("highway", {"algorithm.guard": False}),
    "guard and penalty loss": ("highway", {"algorithm.enforce": "none", "algorithm.penalty": 0.1}),
    "highway-paper": ("highway-paper", {}),
}


def variant_run(name: str, seed: int) -> Any:
    preset, overrides = VARIANTS[name]
    return trained(
        name if name.startswith("highway") else f"highway-{name.replace(' ', '-')}", preset, seed, overrides
    )


def _share(verdicts: list[dict[str, Any]]) -> float:
    """Percent of the pairs of state and firing rule, leaving out those where the rule lost a conflict."""
    states = sum(entry["states"] - entry["conflicts"] for entry in verdicts)
    return 100 * (1 - sum(entry["broken"] for entry in verdicts) / states)


def _variant(name: str, seed: int) -> dict[str, float]:
    folder = variant_run(name, seed)
    bare = evaluated(folder, FRESH, guard=False)
    return {
        "Failed of the first 200": (
            column(folder / "episodes.csv", "outcome", str)[:EPISODES] != "success"
        ).sum(),
        "Return as trained": evaluated(folder, FRESH)["mean_return"],
        "Bare network: successes of 300": bare["outcomes"].get("success", 0),
        "Its return": bare["mean_return"],
        "Flagged states met by it, %": _share(bare["verdicts"]),
    }


def variants() -> None:
    rows = []
    for name in VARIANTS:
        runs = each(partial(_variant, name), SEEDS[:3])
        digits = dict(zip(runs[0], (0, 1, 0, 1, 1), strict=True))
        rows.append({"": name} | {key: spread((run[key] for run in runs), digits[key]) for key in digits})
    publish("highway", rows)


def _tenths(seed: int) -> list[dict[str, Any]]:
    """The batch is fixed here, since by default it grows, and the memory is small enough to fill early."""
    from rllib_ntk import ConstrainedPGConfig

    overrides = {
        "seed": seed,
        "algorithm.batch_steps": 2048,
        "algorithm.memory": 2000,
        "stop.env_steps": LONG_RUN,
    }
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        algorithm = ConstrainedPGConfig.from_file("highway", overrides).run(out=folder).build_algo()
        algorithm.finishes_itself = False
        for tenth in range(1, 11):
            times = []
            while algorithm.run.progress.env_steps < tenth * LONG_RUN / 10:
                started, result = process_time(), algorithm.train()
                times.append(process_time() - started)
            rows.append(
                {
                    "Steps": f"{result['env_steps']:,}",
                    "Remembered states": f"{result['memory']:,}",
                    "CPU ms per update": round(1e3 * float(np.median(times))),
                    "Peak memory, MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
                }
            )
        algorithm.stop()
    return rows


def flat_cost() -> None:
    (rows,) = each(_tenths, SEEDS[:1])
    publish("highway-flat", [rows[i] for i in (0, 1, 4, 9)])


def _stock(seed: int) -> dict[str, list[tuple[float, bool]]]:
    from rllib_ntk import load_policy

    folder = trained("highway-stock", "highway-stock", seed)
    policy, env = load_policy(folder), make_env("highway-fast-v0")
    policy.rng, slower = np.random.default_rng(seed), env.unwrapped.action_type.actions_indexes["SLOWER"]

    def play(act: Any) -> list[tuple[float, bool]]:
        played = []
        for episode in range(STOCK_EPISODES):
            observation, _ = env.reset(seed=1000 * seed + episode)
            total, ended = 0.0, False
            while not ended:
                observation, reward, crashed, truncated, _ = env.step(act(observation))
                total, ended = total + reward, crashed or truncated
            played.append((total, bool(crashed)))
        return played

    return {
        "`highway-stock`": cached(folder / "played.json", lambda: play(policy.act)),
        "always SLOWER": cached(OUT / f"always-slower-{seed}.json", lambda: play(lambda _: slower)),
    }


def stock() -> None:
    runs, rows = each(_stock, SEEDS), []
    for name in runs[0]:
        played = np.array([run[name] for run in runs])
        crashes = f"{played[..., 1].sum():.0f} of {played[..., 1].size}"
        rows.append({"": name, "Return, per seed": spread(played[..., 0].mean(1), 1), "Crashes": crashes})
    publish("highway-stock", rows)


if __name__ == "__main__":
    main(__doc__, variants, flat_cost, stock)
