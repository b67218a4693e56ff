"""Train the presets that have regions, then prove them; and see how far a proof gets on the highway pilot.

Run: python benchmarks/proofs.py [--seeds 100 101] [--only highway] [--set stop.env_steps=2000]
Prints Markdown tables and writes benchmarks/results/proofs.json. Times are CPU-seconds on one thread.
"""

import argparse
import json
import tempfile
from collections import Counter
from pathlib import Path
from time import process_time

import numpy as np
import torch

from rllib_ntk import ConstrainedPGConfig, load_policy
from rllib_ntk.learning.sampler import Sampler
from rllib_ntk.runs.claims import Claim
from rllib_ntk.runs.evaluation import evaluate_run
from rllib_ntk.runs.folder import RunFolder
from rllib_ntk.runs.prover import Prover
from rllib_ntk.runs.verify import verify, work

PRESETS = ("cartpole-regions", "cartpole-proved", "lunar-lander-proved")
EPISODES = 50
RULE_BOXES = 50_000  # per highway rule, on the whole observation space
RADII = (0.01, 0.03, 0.1)  # of a visited state's neighbourhood, as shares of each feature's range
NEIGHBOURHOODS, NEIGHBOURHOOD_BOXES = 10, 2000  # per rule and radius


def train(preset, seed, overrides, out):
    """Returns the time that the end of the run took: searching, repairing and proving."""
    algorithm = ConstrainedPGConfig.from_file(preset, [f"seed={seed}", *overrides]).run(out=out).build_algo()
    algorithm.finishes_itself = False
    while not algorithm.done:
        algorithm.train()
    started = process_time()
    algorithm.finish()
    seconds = process_time() - started
    algorithm.stop()
    return seconds


def regions(preset, seed, overrides, out):
    repair_seconds = train(preset, seed, overrides, out)
    policy, started = load_policy(out), process_time()
    results = verify(policy)
    return {
        "preset": preset,
        "seed": seed,
        "proved": f"{sum(result['verdict'] == 'proved' for result in results)} of {len(results)}",
        "boxes": sum(result["boxes"] for result in results),
        "repair, s": repair_seconds,
        "verify, s": process_time() - started,
        "return, no guard": evaluate_run(out, EPISODES, guard=False)["mean_return"],
    }


def highway(seed, overrides, out):
    train("highway", seed, overrides, out)
    policy, experiment, rng = load_policy(out), RunFolder(out).experiment(), np.random.default_rng(seed)
    sampler = Sampler([experiment.make_env()], policy.problem, policy, np.random.SeedSequence(seed))
    visited = sampler.sample(episodes=EPISODES).observations
    return [rule(policy, index, visited, rng) for index in range(len(policy.problem.conditions))]


def rule(policy, index, visited, rng):
    """The proof goes on past counterexamples here, to measure how much of the rest it covers."""
    claim = Claim(policy, index)
    prover = Prover(claim, rng)
    while prover.can_advance and prover.boxes < RULE_BOXES:
        prover.advance()
    holds = claim.room(torch.tensor(claim.draw(10_000, rng))) >= 0
    centres = rng.permutation(visited[claim.applies(visited)])[:NEIGHBOURHOODS]
    row = {
        "rule": claim.condition.name,
        "whole space": prover.verdict,
        "share that holds, sampled": holds.double().mean().item(),
        "share proved": prover.share_proved,
    }
    for radius in RADII:
        found = Counter(neighbourhood(claim, centre, radius, rng) for centre in centres)
        row[f"±{radius:.0%}: proved / violated / unknown"] = " / ".join(
            str(found[verdict]) for verdict in ("proved", "violated", "unknown")
        )
    return row


def neighbourhood(claim, centre, radius, rng):
    low, high = claim.layout.low, claim.layout.high
    box = np.clip([centre - radius * (high - low), centre + radius * (high - low)], low, high)
    prover = Prover(Claim(claim.policy, claim.index, box=tuple(box)), rng)
    work([prover], np.inf, NEIGHBOURHOOD_BOXES)
    return prover.verdict


def table(rows):
    cells = [
        [f"{value:.3g}" if isinstance(value, float) else str(value) for value in row.values()] for row in rows
    ]
    return "".join(f"| {' | '.join(line)} |\n" for line in [list(rows[0]), ["---"] * len(rows[0]), *cells])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=range(100, 105), help="highway takes the first"
    )
    parser.add_argument("--only", nargs="+", choices=[*PRESETS, "highway"], default=[*PRESETS, "highway"])
    parser.add_argument("--set", action="append", default=[], metavar="PATH=VALUE")
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results" / "proofs.json")
    arguments, results = parser.parse_args(), {}
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        for preset in arguments.only:
            if preset == "highway":
                results[preset] = highway(arguments.seeds[0], arguments.set, f"{scratch}/{preset}")
            else:
                results[preset] = [
                    regions(preset, seed, arguments.set, f"{scratch}/{preset}-{seed}")
                    for seed in arguments.seeds
                ]
            print(table(results[preset]), flush=True)
            arguments.out.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main()
