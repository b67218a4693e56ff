"""Train the presets that have regions, then prove them; and see how far a proof gets on the highway pilot."""

from collections import Counter
from functools import partial
from time import process_time

import numpy as np
import torch

from benchmarks.harness import SEEDS, each, evaluated, main, publish, read, spread, trained
from rllib_ntk import load_policy
from rllib_ntk.collect.collector import Request
from rllib_ntk.collect.single import SingleCollector
from rllib_ntk.runs.verify import verify
from rllib_ntk.storage.folder import RunFolder
from rllib_ntk.verify.proof import work
from rllib_ntk.verify.properties import Property
from rllib_ntk.verify.prover import Prover

PRESETS = ("cartpole-regions", "cartpole-proved", "lunar-lander-proved")
EPISODES = 50
RULE_BOXES = 50_000  # per highway rule, on the whole observation space
RADII = (0.01, 0.03, 0.1)  # of a visited state's neighbourhood, as shares of each feature's range
NEIGHBOURHOODS, NEIGHBOURHOOD_BOXES = 10, 2000  # per rule and radius


def _regions(preset, seed):
    folder = trained(preset, preset, seed)
    policy, started, clock = load_policy(folder), process_time(), read(folder / "cpu.json")
    return {
        "proved": all(result["verdict"] == "proved" for result in verify(policy)),
        "`verify`, CPU seconds": process_time() - started,
        "The end of `train`, CPU seconds": clock["total"] - clock["updates"][-1],
        "Return without the guard": evaluated(folder, EPISODES, guard=False)["mean_return"],
    }


def regions():
    rows = []
    for preset in PRESETS:
        runs = each(partial(_regions, preset), SEEDS)
        proved = f"{sum(run.pop('proved') for run in runs)} of {len(runs)}"
        figures = {key: spread((run[key] for run in runs), 2 * ("seconds" in key)) for key in runs[0]}
        rows.append({"Preset": f"`{preset}`", "Seeds with every region proved": proved} | figures)
    publish("proofs", rows)


def highway():
    seed = SEEDS[0]
    folder, rng = trained("highway", "highway", seed), np.random.default_rng(seed)
    policy, experiment = load_policy(folder), RunFolder(folder).experiment()
    collector = SingleCollector(
        [experiment.make_env()], 1, policy.problem, policy, np.random.SeedSequence(seed)
    )
    visited = collector.sample(Request(episodes=EPISODES)).observations
    publish("proofs-highway", [rule(policy, i, visited, rng) for i in range(len(policy.problem.conditions))])


def rule(policy, index, visited, rng):
    """The proof goes on past counterexamples here, to measure how much of the rest it covers."""
    prop = Property(policy, index)
    prover = Prover(prop, rng)
    while prover.can_advance and prover.boxes < RULE_BOXES:
        prover.advance()
    holds = prop.room(torch.tensor(prop.draw(10_000, rng))) >= 0
    centres = rng.permutation(visited[prop.applies(visited)])[:NEIGHBOURHOODS]
    row = {
        "rule": prop.condition.name,
        "whole space": prover.verdict,
        "share that holds, sampled": holds.double().mean().item(),
        "share proved": prover.share_proved,
    }
    for radius in RADII:
        found = Counter(neighbourhood(prop, centre, radius, rng) for centre in centres)
        row[f"±{radius:.0%}: proved / violated / unknown"] = " / ".join(
            str(found[verdict]) for verdict in ("proved", "violated", "unknown")
        )
    return row


def neighbourhood(prop, centre, radius, rng):
    low, high = prop.layout.low, prop.layout.high
    box = np.clip([centre - radius * (high - low), centre + radius * (high - low)], low, high)
    prover = Prover(Property(prop.policy, prop.index, box=tuple(box)), rng)
    work([prover], np.inf, NEIGHBOURHOOD_BOXES)
    return prover.verdict


if __name__ == "__main__":
    main(__doc__, regions, highway)
