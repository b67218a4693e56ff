"""The four presets with point constraints."""

from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import (
    SEEDS,
    TEN_SEEDS,
    column,
    each,
    episodes_to,
    evaluated,
    main,
    publish,
    spread,
    trained,
)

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


def _row(preset: str, what: str, values: Any, digits: int = 0) -> dict[str, str]:
    return {"Preset": f"`{preset}`", "What": what, "Measured": spread(values, digits)}


def episodes_to_land(seed: int) -> float:
    folder = trained(
        "lunar-lander-to-200", "lunar-lander", seed, {"stop": {"mean_return": 200, "episodes": 400}}
    )
    return episodes_to(column(folder / "episodes.csv", "return"), 200)


def presets() -> None:
    cart, lander = (
        each(partial(figures, "cartpole"), TEN_SEEDS),
        each(partial(figures, "lunar-lander"), SEEDS),
    )
    rows = [
        _row("cartpole", "episodes to a 100-episode mean of 475, ten seeds", (run["solved"] for run in cart)),
        _row(
            "lunar-lander",
            "episodes to a 100-episode mean of 200, twenty seeds",
            each(episodes_to_land, range(100, 120)),
        ),
        _row(
            "lunar-lander",
            "return on 100 fresh episodes after 200,000 steps",
            (run["fresh"] for run in lander),
        ),
        _row(
            "cartpole",
            "least margin of any point, from before the first episode on",
            (run["margin"] for run in cart),
            6,
        ),
        _row("lunar-lander", "the same", (run["margin"] for run in lander), 6),
    ]
    publish("points", rows)


def papers() -> None:
    runs = {
        preset: each(partial(figures, preset), TEN_SEEDS)
        for preset in ("cartpole-paper", "lunar-lander-paper")
    }
    lines = [
        ("cartpole-paper", "first 200-step episode", "200"),
        ("cartpole-paper", "first update with the points met to 2e-3", "met"),
        ("lunar-lander-paper", "mean return of episodes 401–500", "last"),
        ("lunar-lander-paper", "episodes to a 100-episode mean of 200", "solved"),
    ]
    publish(
        "points-paper",
        [_row(preset, what, (run[key] for run in runs[preset])) for preset, what, key in lines],
    )


if __name__ == "__main__":
    main(__doc__, presets, papers)
