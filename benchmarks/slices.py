"""The first paper's Figures 3 and 4: the probability of pushing left at x = ẋ = 0, under points and under regions."""

import numpy as np
from matplotlib.figure import Figure

from benchmarks.harness import IMAGES, SEEDS, main, trained
from rllib_ntk import load_policy

# As in the paper: nine episodes, and no repair.
REGIONS_ONLY = {"stop.episodes": 9, "algorithm.repair_seconds": 0}
PANELS = {
    "18 points": ("cartpole-paper", "cartpole-paper", {}),
    "regions, maximum return": (
        "regions-max-return",
        "cartpole-regions",
        REGIONS_ONLY | {"algorithm.region_search": "max_return"},
    ),
    "regions, maximum deviation": ("regions-max-deviation", "cartpole-regions", REGIONS_ONLY),
}


def draw() -> None:
    figure, axis = Figure(figsize=(11, 3.4), layout="constrained"), np.linspace(-0.3, 0.3, 121)
    angle, rate = np.meshgrid(axis, axis)
    states = np.column_stack([np.zeros((angle.size, 2)), angle.ravel(), rate.ravel()])
    for axes, (title, (label, preset, overrides)) in zip(figure.subplots(1, 3), PANELS.items(), strict=True):
        policy = load_policy(trained(label, preset, SEEDS[0], overrides))
        left = policy.probs(states, guard=False)[:, 0].reshape(angle.shape)
        shading = axes.contourf(angle, rate, left, np.linspace(0, 1, 21), cmap="RdBu")
        axes.plot(*policy.problem.points.states[:, 2:].T, "ko")
        for fires in policy.problem.fired(states).T:
            axes.contour(angle, rate, fires.reshape(angle.shape), [0.5], colors="k")
        axes.set(title=title, xlabel="angle", ylabel="angular velocity")
    figure.colorbar(shading, label="P(left)")
    figure.savefig(IMAGES / "slices.png", dpi=80)


if __name__ == "__main__":
    main(__doc__, draw)
