"""The time that one action takes, and correcting a policy that Stable-Baselines3 trained."""

import json
import warnings
from copy import deepcopy
from functools import partial
from pathlib import Path
from time import perf_counter, process_time
from typing import Any

import gymnasium
import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.harness import IMAGES, OUT, SEEDS, cached, each, main, publish, read, spread, trained
from benchmarks.peers.zoo import SETTINGS, scheduled
from rllib_ntk import load_policy
from rllib_ntk.constraints.sampling import states_in
from rllib_ntk.enforce.teaching import Teacher
from rllib_ntk.evaluate.playing import Player
from rllib_ntk.experiment.loading import experiment_from
from rllib_ntk.runs.verify import verify
from rllib_ntk.train.origin import load_origin
from rllib_ntk.train.trainer import build_policy

CALLS, TURNS, EPISODES = 500, 7, 100
REGIONS = {
    "CartPole-v1": {
        "within": {"x": [-2.4, 2.4], "x_dot": [-2, 2], "angle": [0.1, 0.25], "angle_dot": [0, 2]},
        "action": "right",
    },
    "LunarLander-v3": {
        "within": {
            "x": [-0.5, 0.5],
            "y": [0.1, 0.5],
            "x_dot": [-0.5, 0.5],
            "y_dot": [-1.2, -0.6],
            "angle": [-0.2, 0.2],
            "angle_dot": [-0.3, 0.3],
            "left_leg": 0,
            "right_leg": 0,
        },
        "action": "main",
    },
}


def acting() -> None:
    """On LunarLander. The ten rules all fire, and overlap, and three of them bind."""
    sets = [[2], [2, 3], [1, 2], [0, 2], [1, 2, 3], [0, 1, 2], [0, 2, 3], [3], [1, 3], [0, 1, 3]]
    bounds = [0.6, 0.7, 0.6, 0.5, 0.9, 0.5, 0.8, 0.1, 0.2, 0.1]
    rules = [
        {"when": f"y > {i / 20} and abs(angle) < 1", "action": own, "at_least": bound}
        for i, (own, bound) in enumerate(zip(sets, bounds, strict=True))
    ]
    observation = gymnasium.make("LunarLander-v3").reset(seed=0)[0]
    calls = {"Stable-Baselines3's `predict`": PPO("MlpPolicy", "LunarLander-v3", device="cpu").predict}
    for label, constraints in ("no constraints", []), ("ten rules firing", rules):
        experiment = experiment_from({"env": "LunarLander-v3", "constraints": constraints}, None)
        calls[f"`act`, {label}"] = build_policy(experiment.problem(), experiment.algorithm).act
    times: dict[tuple[str, bool], list[float]] = {(name, how): [] for name in calls for how in (False, True)}
    for _ in range(TURNS):
        for (name, deterministic), found in times.items():
            started = process_time()
            for _ in range(CALLS):
                calls[name](observation, deterministic=deterministic)
            found.append((process_time() - started) / CALLS * 1e6)
    publish(
        "acting",
        [
            {
                "µs a call": name,
                "Sampled": spread(times[name, False]),
                "Deterministic": spread(times[name, True]),
            }
            for name in calls
        ],
    )


class _Exportable(torch.nn.Module):
    def __init__(self, policy: Any) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, observation: torch.Tensor) -> Any:
        return self.policy(observation, deterministic=True)


def peers_model(env: str, seed: int) -> Path:
    """Trained by Stable-Baselines3, and exported as its manual says."""
    path = OUT / "peers" / f"sb3-{env}-{seed}.onnx"
    if not path.exists():
        settings = {key: scheduled(value) for key, value in SETTINGS["ppo", env].items()}
        steps, envs = settings.pop("n_timesteps"), make_vec_env(env, settings.pop("n_envs"), seed)
        model = PPO("MlpPolicy", envs, seed=seed, device="cpu", **settings).learn(steps)
        path.parent.mkdir(parents=True, exist_ok=True)
        with warnings.catch_warnings(action="ignore"):
            example = torch.zeros(1, *envs.observation_space.shape)
            torch.onnx.export(_Exportable(model.policy), example, path, opset_version=17, dynamo=False)
    return path


def _fine_tuned(experiment: Any, origin: Any, seconds: float) -> Any:
    """Adam on a penalty at draws from the region, plus the KL divergence from the original where that goes."""
    policy, rng, rollouts, deadline = deepcopy(origin), np.random.default_rng(0), [], perf_counter() + seconds
    Player(experiment, policy.problem).play(
        origin, 20, np.random.SeedSequence(0), False, watch=rollouts.append
    )
    visited = np.concatenate([rollout.observations[~rollout.fired.any(1)] for rollout in rollouts])
    teacher, optimiser = Teacher(policy, 0.5), torch.optim.Adam(policy.parameters(), 3e-4)
    while perf_counter() < deadline:
        inside, outside = (
            states_in(policy.problem, policy.problem.conditions[0], 256, rng),
            rng.choice(visited, 256),
        )
        loss = teacher.misses(policy.outputs(inside)).relu().mean()
        loss = loss + policy.head.divergence(origin.outputs(outside).detach(), policy.outputs(outside)).mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return policy


def corrected(env: str, seed: int) -> dict[str, Any]:
    keys = {
        "env": env,
        "constraints": [REGIONS[env] | {"name": "region", "at_least": 0.95}],
        "stop": {"env_steps": 0},
    }
    file = OUT / f"correct-{env}-{seed}.json"
    file.write_text(json.dumps(keys | {"start_from": str(model := peers_model(env, seed))}))
    folder, experiment = trained(f"corrected-{env}", str(file), seed), experiment_from(keys, None)
    seconds, origin = read(folder / "cpu.json")["total"], load_origin(str(model), experiment.problem())

    def measured() -> dict[str, Any]:
        policies = {
            "original": origin,
            "corrected": load_policy(folder),
            "fine-tuned": _fine_tuned(experiment, origin, seconds),
        }
        player = Player(experiment, origin.problem)
        return {
            name: {
                "return": player.play(policy, EPISODES, np.random.SeedSequence(seed), False).returns.mean(),
                "network": verify(policy, 20)[0]["network"],
            }
            for name, policy in policies.items()
        }

    return cached(folder / "compared.json", measured) | {
        "seconds": seconds,
        "change": read(folder / "summary.json")["change"],
    }


def correcting() -> None:
    rows = []
    for env in REGIONS:
        runs = each(partial(corrected, env), SEEDS[:2])
        for name in "original", "corrected", "fine-tuned":
            verdicts = [run[name]["network"] for run in runs]
            rows.append(
                {
                    "": f"{env}, {name}",
                    "The region, for the network alone": ", ".join(
                        f"{verdicts.count(word)} {word}" for word in sorted(set(verdicts))
                    ),
                    "Return": spread(run[name]["return"] for run in runs),
                    "CPU seconds": spread(run["seconds"] for run in runs) if name != "original" else "",
                    "Other action elsewhere, %": spread(
                        (100 * run["change"]["other_action"] for run in runs), 1
                    )
                    if name == "corrected"
                    else "",
                }
            )
    publish("correcting", rows)


def picture() -> None:
    """The README's: the peer's CartPole policy before and after, on a plane through the first one's counterexample."""
    env, seed = "CartPole-v1", SEEDS[0]
    found, after = corrected(env, seed), load_policy(OUT / "runs" / f"corrected-{env}-{seed}")
    before = load_origin(str(peers_model(env, seed)), after.problem)
    worst, box = verify(before, 20)[0]["counterexample"], REGIONS[env]["within"]
    angle, speed = np.meshgrid(np.linspace(-0.2, 0.3, 161), np.linspace(-2.5, 2.5, 161))
    states = np.tile(worst, (angle.size, 1))
    states[:, 1], states[:, 2] = speed.ravel(), angle.ravel()
    figure = Figure(figsize=(9, 3.3), layout="constrained")
    panels = {"original": ("Trained by Stable-Baselines3", before), "corrected": ("Corrected", after)}
    for axes, (name, (title, policy)) in zip(figure.subplots(1, 2, sharey=True), panels.items(), strict=True):
        right = policy.probs(states, guard=False)[:, 1].reshape(angle.shape)
        shading = axes.contourf(angle, speed, right, np.linspace(0, 1, 21), cmap="RdBu")
        axes.contour(angle, speed, right, [0.95], colors="w", linestyles="--")
        (left, far), (low, high) = box["angle"], box["x_dot"]
        axes.add_patch(Rectangle((left, low), far - left, high - low, fill=False, color="gold", linewidth=2))
        axes.set(
            title=f"{title}\nregion {found[name]['network']}, return {found[name]['return']:.0f}",
            xlabel="the pole's angle",
        )
    figure.axes[0].set(ylabel="the cart's speed")
    figure.axes[0].plot(worst[2], worst[1], "kX", markersize=9)
    figure.colorbar(shading, label="P(right), network alone")
    figure.savefig(IMAGES / "corrected.png", dpi=90)


if __name__ == "__main__":
    main(__doc__, acting, correcting, picture)
