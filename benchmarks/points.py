"""The four presets with point constraints, on ten seeds."""

from functools import partial

import numpy as np

from benchmarks.harness import TEN_SEEDS, column, each, episodes_to, evaluated, main, publish, spread, trained

PAPER_TOLERANCE = 2e-3


def figures(preset: str, seed: int) -> dict[str, float]:
    folder = trained(preset, preset, seed)
    returns, margins = (
        column(folder / "episodes.csv", "return"),
        column(folder / "updates.csv", "worst_margin"),
    )
    first = {"200": returns >= 200, "met": margins[1:] >= -PAPER_TOLERANCE}
    return {
        **{name: found.argmax() + 1 if found.any() else np.inf for name, found in first.items()},
        "solved": episodes_to(returns, 475 if preset == "cartpole" else 200),
        "last": returns[-100:].mean(),
        "margin": margins.min(),
        "fresh": evaluated(folder, 100)["mean_return"] if preset == "lunar-lander" else np.nan,
    }


def presets() -> None:
    names = "cartpole-paper", "lunar-lander-paper", "cartpole", "lunar-lander"
    runs = {preset: each(partial(figures, preset), TEN_SEEDS) for preset in names}
    lines = [
        ("cartpole-paper", "first 200-step episode", "5", "200", 0),
        ("cartpole-paper", "first update with the points met to 2e-3", "5", "met", 0),
        ("lunar-lander-paper", "mean return of episodes 401–500", "near 200", "last", 0),
        ("lunar-lander-paper", "episodes to a 100-episode mean of 200", "500", "solved", 0),
        ("cartpole", "episodes to a 100-episode mean of 475", "130 (median)", "solved", 0),
        ("lunar-lander", "episodes to a 100-episode mean of 200", "150 (median), 300 (all)", "solved", 0),
        ("lunar-lander", "return on 100 fresh episodes after 200,000 steps", "260", "fresh", 0),
        ("cartpole", "least margin of any point, from before the first episode on", "−0.0001", "margin", 6),
        ("lunar-lander", "the same", "−0.0001", "margin", 6),
    ]
    rows = [
        {
            "Preset": f"`{preset}`",
            "What": what,
            "Target": target,
            "Measured": spread((run[key] for run in runs[preset]), digits),
        }
        for preset, what, target, key, digits in lines
    ]
    publish("points", rows)


if __name__ == "__main__":
    main(__doc__, presets)
