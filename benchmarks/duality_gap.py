"""The duality gap on the two-bridges gridworld, with exact gradients.

Prints Markdown tables, and writes docs/images/duality-gap.png.
"""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from rllib_ntk.envs.bridges import CELLS, WIDTH, Bridges
from rllib_ntk.tabular.duality import best_response, dual_function, minimise_dual
from rllib_ntk.tabular.problem import TabularProblem, solve_primal

ROOT = Path(__file__).resolve().parent.parent
SEEDS = range(100, 105)  # the step sizes below were chosen on seed 0
DUAL_STEPS = 3000
DUAL_RATE = 0.1
PLAIN_RATE = 1.0
NATURAL_RATE = 1.0
ENTROPY = 0.05
MEASURE_EVERY = 10
RESTARTS = 8
INITIAL_SPREAD = 0.3
EPSILON = 0.01  # the accuracy asked of the convergence theorem, in units of return
COARSENESS = range(1, 6)

OPEN_CELLS = np.flatnonzero([kind != "#" for kind in CELLS])

# (problem, logits, multipliers) -> (logits, policy)
PrimalStep = Callable[[TabularProblem, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def bridges() -> TabularProblem:
    """Without the walls' states, which only slow the linear solves."""
    full, kept = Bridges().tabular(), OPEN_CELLS
    transitions = full.transitions[kept][:, :, kept]
    return TabularProblem(
        transitions, full.reward[kept], full.costs[:, kept], full.limits, full.start[kept], full.gamma
    )


def advantages(problem: TabularProblem, policy: np.ndarray, reward: np.ndarray) -> np.ndarray:
    values = problem.action_values(policy, reward)
    return values - (policy * values).sum(axis=1, keepdims=True)


def value_and_gradient(
    problem: TabularProblem, logits: np.ndarray, reward: np.ndarray
) -> tuple[float, np.ndarray]:
    """A softmax policy's return, and its gradient in the logits by the policy gradient theorem."""
    policy = softmax(logits, axis=1)
    occupancy = problem.occupancy(policy)
    return float((occupancy * reward).sum()), occupancy * advantages(problem, policy, reward)


def exact_step(
    problem: TabularProblem, logits: np.ndarray, multipliers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    return logits, best_response(problem, multipliers)


def plain_step(
    problem: TabularProblem, logits: np.ndarray, multipliers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    logits = (
        logits + PLAIN_RATE * value_and_gradient(problem, logits, problem.penalised_reward(multipliers))[1]
    )
    return logits, softmax(logits, axis=1)


def natural_step(
    problem: TabularProblem, logits: np.ndarray, multipliers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A softmax table's natural gradient is its advantage. The entropy bonus keeps it from saturating."""
    reward = problem.penalised_reward(multipliers) - ENTROPY * log_softmax(logits, axis=1)
    logits = logits + NATURAL_RATE * advantages(problem, softmax(logits, axis=1), reward)
    return logits, softmax(logits, axis=1)


@dataclass(frozen=True)
class Trace:
    """λ, d(λ) − P* and the shortfall β = d(λ) − L(π, λ) at every tenth dual step; the cost at every one."""

    multiplier: np.ndarray
    gap: np.ndarray
    shortfall: np.ndarray
    cost: np.ndarray


def primal_dual(problem: TabularProblem, optimum: float, step: PrimalStep, seed: int) -> Trace:
    logits = np.random.default_rng(seed).normal(0, INITIAL_SPREAD, problem.reward.shape)
    multipliers, rows, costs = np.zeros(1), [], []
    for index in range(DUAL_STEPS):
        logits, policy = step(problem, logits, multipliers)
        evaluation = problem.evaluate(policy)
        costs.append(evaluation.costs[0])
        if index % MEASURE_EVERY == 0:
            dual = dual_function(problem, multipliers)
            shortfall = dual - problem.lagrangian(evaluation, multipliers)
            rows.append((multipliers[0], dual - optimum, shortfall))
        multipliers = np.maximum(multipliers + DUAL_RATE * (evaluation.costs - problem.limits), 0)
    return Trace(*np.transpose(rows), cost=np.array(costs))


def coarse_dual(problem: TabularProblem, size: int, shift: tuple[int, int], seed: int) -> float:
    """D*_θ when size × size blocks share logits. The inner maximum is not concave, so it is searched for."""
    rows, columns = np.divmod(OPEN_CELLS, WIDTH)
    blocks = (rows + shift[0]) // size * WIDTH + (columns + shift[1]) // size
    sharing = (blocks[:, None] == np.unique(blocks)).astype(float)
    shape = sharing.shape[1], problem.reward.shape[1]
    rng = np.random.default_rng(seed)

    def loss(parameters: np.ndarray, reward: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = value_and_gradient(problem, sharing @ parameters.reshape(shape), reward)
        return -value, -(sharing.T @ gradient).ravel()

    def respond(multipliers: np.ndarray) -> np.ndarray:
        reward = problem.penalised_reward(multipliers)
        searches = [
            minimize(loss, start.ravel(), (reward,), "L-BFGS-B", jac=True, options={"maxfun": 100})
            for start in rng.normal(0, INITIAL_SPREAD, (RESTARTS, *shape))
        ]
        return softmax(sharing @ min(searches, key=lambda search: search.fun).x.reshape(shape), axis=1)

    return minimise_dual(problem, respond, tolerance=1e-4).value


def summarise(problem: TabularProblem, trace: Trace, optimum: float, multiplier: float) -> dict[str, float]:
    """One run beside the convergence theorem, over its last third. Gaps are shares of |P*|.

    Subgradient descent reaches d(λ) − P* ≤ ηG²/2 + β + ε within ‖λ₀ − λ*‖² / (2ηε) steps, where G bounds
    the violation and β the primal step's shortfall. Both are taken from the run.
    """
    late = slice(-len(trace.gap) // 3, None)
    neighbourhood = DUAL_RATE * np.abs(trace.cost - problem.limits[0]).max() ** 2 / 2 + EPSILON
    near = trace.gap <= neighbourhood
    return {
        "Gap": trace.gap[late].mean() / abs(optimum),
        "Bound on the gap": (neighbourhood + trace.shortfall[late].max()) / abs(optimum),
        "Steps to arrive": MEASURE_EVERY * float(np.flatnonzero(near)[0]),
        "Bound on steps": multiplier**2 / (2 * DUAL_RATE * EPSILON),
        "Share of later steps near": near[near.argmax() :].mean(),
        "Last λ": trace.multiplier[-1],
        "Mean cost": trace.cost[-DUAL_STEPS // 3 :].mean(),
    }


def coarse_gaps(problem: TabularProblem, optimum: float, size: int) -> dict[str, list[float]]:
    """(P* − D*_θ) / |P*|, and the theorem's bound on it without its ‖λ_ε‖ term, which only adds."""
    shifts = itertools.product(range(size), repeat=2)
    cornered = [coarse_dual(problem, size, (0, 0), seed) for seed in SEEDS]
    shifted = [coarse_dual(problem, size, shift, seed) for shift, seed in zip(shifts, itertools.cycle(SEEDS))]
    # Four cells of a block may each want another action: the best shared policy, uniform, is 1.5 from each.
    distance = 0.0 if size == 1 else 1.5
    bound = np.abs(problem.reward).max() * distance / (1 - problem.gamma)
    return {
        "Gap, blocks from the corner": [(optimum - dual) / abs(optimum) for dual in cornered],
        "Gap, every alignment": [(optimum - dual) / abs(optimum) for dual in shifted],
        "Bound, at least": [bound / abs(optimum)],
    }


def spread(values: list[float]) -> str:
    """The median, and the range if there is one."""
    low, middle, high = (
        f"{value:,.0f}" if value >= 100 else f"{round(value, 7) + 0:.3g}"
        for value in np.percentile(values, [0, 50, 100])
    )
    return middle if low == high else f"{middle} ({low} to {high})"


def print_table(heading: str, rows: dict[str, dict[str, list[float]]]) -> None:
    columns = [heading, *next(iter(rows.values()))]
    print("| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")
    for name, row in rows.items():
        print("| " + " | ".join([name, *map(spread, row.values())]) + " |")
    print()


def draw(traces: dict[str, list[Trace]], coarse: dict[str, dict[str, list[float]]], optimum: float) -> Figure:
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    gaps, multipliers, blocks = figure.subplots(1, 3)
    steps = np.arange(0, DUAL_STEPS, MEASURE_EVERY)
    for index, (name, runs) in enumerate(traces.items()):
        style = {"color": f"C{index}", "linewidth": 1, "zorder": 5 - index}
        gaps.plot(steps, np.transpose([run.gap for run in runs]) / abs(optimum), **style)
        lines = multipliers.plot(steps, np.transpose([run.multiplier for run in runs]), **style)
        lines[0].set_label(name)
    gaps.set(title="Gap", xlabel="dual step", ylabel="(d(λ) − P*) / |P*|", yscale="log", ylim=(1e-6, 2))
    multipliers.set(title="Multiplier", xlabel="dual step", ylabel="λ")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    shifted = [row["Gap, every alignment"] for row in coarse.values()]
    cornered = [np.median(row["Gap, blocks from the corner"]) for row in coarse.values()]
    sizes = np.repeat(COARSENESS, [len(values) for values in shifted])
    blocks.plot(sizes, np.concatenate(shifted), ".", color="0.65", label="each alignment")
    blocks.plot(COARSENESS, [np.median(values) for values in shifted], "k-o", label="their median")
    blocks.plot(COARSENESS, cornered, "C3--x", label="blocks from the corner")
    blocks.set_yscale("symlog", linthresh=0.1)
    blocks.set(title="Shared parameters", xlabel="coarseness d", ylabel="(P* − D*) / |P*|", xticks=COARSENESS)
    blocks.set_ylim(-0.01, 4)
    blocks.legend(frameon=False, loc="upper left", fontsize="small")
    return figure


def main() -> None:
    problem = bridges()
    optimum = solve_primal(problem)
    best, multiplier = optimum.value, float(optimum.multipliers[0])
    gap = minimise_dual(problem).value - best
    print(f"P* = {best:.4f}, λ* = {multiplier:.4f}, D* − P* = {gap:.1e}\n")

    traces = {
        "exact maximisation": [primal_dual(problem, best, exact_step, SEEDS[0])],
        "one plain gradient step": [primal_dual(problem, best, plain_step, seed) for seed in SEEDS],
        "one natural gradient step": [primal_dual(problem, best, natural_step, seed) for seed in SEEDS],
    }
    descent = {}
    for name, runs in traces.items():
        summaries = [summarise(problem, run, best, multiplier) for run in runs]
        descent[name] = {key: [summary[key] for summary in summaries] for key in summaries[0]}
    print_table("Primal step", descent)
    coarse = {str(size): coarse_gaps(problem, best, size) for size in COARSENESS}
    print_table("d", coarse)

    draw(traces, coarse, best).savefig(ROOT / "docs/images/duality-gap.png", dpi=90)
    print(f"{time.process_time():.0f} CPU-seconds")


if __name__ == "__main__":
    main()
