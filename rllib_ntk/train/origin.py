"""The trained policy that a run starts from, fitted to the run's own problem. It acts as it did."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from rllib_ntk.constraints.problem import Problem
from rllib_ntk.errors import InputError, in_entry
from rllib_ntk.experiment.settings import Settings
from rllib_ntk.policy.network import Architecture
from rllib_ntk.policy.policy import Policy
from rllib_ntk.policy.storage import load_policy
from rllib_ntk.storage.folder import RunFolder

if TYPE_CHECKING:
    from rllib_ntk.policy.importing import Stack

SHAPE = "hidden", "activation", "network", "rbf", "precision", "convolutions"
WARM_UP_STEPS = 10_000
PROBES, UNKNOWN_STD = 32, 0.1  # the latter in half-widths, where a file does not say


def load_origin(source: str, problem: Problem) -> Policy:
    """From a run folder, a policy file or an ONNX file."""
    path = Path(source).expanduser()
    with in_entry(f"start_from: {source}"), torch.random.fork_rng(devices=[]):
        if path.is_file() and path.suffix != ".safetensors":
            return _from_onnx(path, problem)
        return _from_policy(RunFolder(path).policy() if path.is_dir() else load_policy(path), problem)


def shaped_like(settings: Settings, origin: Architecture | Settings) -> Settings:
    """With the network of `origin`, and time for the critics to catch up."""
    shape = {key: list(value) if isinstance(value := getattr(origin, key), tuple) else value for key in SHAPE}
    for key, value in shape.items():
        if (own := getattr(settings, key)) not in (value, Settings.model_fields[key].default):
            raise InputError(
                f"algorithm.{key}: it is {own}, and the policy to start from has {value}. Leave it out."
            )
    warm_up = WARM_UP_STEPS if settings.warm_up_steps is None else settings.warm_up_steps
    return settings.model_copy(update=shape | {"warm_up_steps": warm_up})


def _from_policy(old: Policy, problem: Problem) -> Policy:
    """What the new constraints remember besides becomes further inputs, of weight zero."""
    before = old.problem
    spaces = [
        (
            each.observations.root,
            each.observations.raw.categories.tolist(),
            each.actions.root,
            each.actions.to_json()["bounds"],
        )
        for each in (before, problem)
    ]
    if spaces[0] != spaces[1]:
        raise InputError("it was trained on other observations or actions than this environment has.")
    policy, weights = Policy(problem, old.architecture), old.weights()
    if before.monitors.names != problem.monitors.names:
        if missing := [name for name in before.monitors.names if name not in problem.monitors.names]:
            raise InputError(f"its network reads {missing[0]}. Keep a constraint that remembers that.")
        if old.architecture.rbf or old.architecture.network or old.network.encoder.images:
            raise InputError(
                "with rbf, images or a network of your own, it can take no new constraint that remembers."
            )
        plain, known = len(old.network.encoder.mean) - len(before.monitors), len(policy.network.encoder.mean)
        places = [
            *range(plain),
            *(plain + problem.monitors.names.index(name) for name in before.monitors.names),
        ]
        codes = range(known, policy.network.encoder.size)
        for name, columns in (
            ("encoder.mean", places),
            ("encoder.scale", places),
            ("mlp.0.weight", [*places, *codes]),
        ):
            wider = policy.weights()[f"network.{name}"] * (name == "encoder.scale")
            wider[..., columns] = weights[f"network.{name}"]
            weights[f"network.{name}"] = wider
    policy.load_weights(weights)
    policy.head.keep_in_range()
    return policy


def _from_onnx(path: Path, problem: Problem) -> Policy:
    """The first stack of layers that gives what the file itself gives, on random observations."""
    from rllib_ntk.policy.importing import OnnxFile

    file, layout, bare = OnnxFile(path), problem.observations.raw, _without_constraints(problem)
    if not (problem.actions.single or problem.actions.continuous):
        raise InputError("from an ONNX file, the action must be a Discrete or a Box of floats.")
    probes = np.random.default_rng(0).normal(size=(PROBES, layout.size)).clip(layout.low, layout.high)
    probes = np.where(layout.whole, probes.round(), probes).astype(layout.dtype)
    runs = [file.run(probe) for probe in probes]
    for stack in file.stacks(runs[0]):
        given = np.array([run[stack.output].ravel() for run in runs])
        if policy := _if_it_agrees(stack, bare, probes, given, file.log_std()):
            return _from_policy(policy, problem)
    raise InputError(
        "no stack of linear layers with ReLU or tanh between them gives its actions for this environment. A network "
        "that scales its inputs, squashes its outputs, or has convolutions or memory cannot be taken over."
    )


def _without_constraints(problem: Problem) -> Problem:
    return Problem(problem.observations.raw, problem.actions)


def _if_it_agrees(
    stack: Stack, problem: Problem, probes: np.ndarray, given: np.ndarray, log_std: Any
) -> Policy | None:
    """`given` may be actions or logits; or, from RLlib, means in half-widths followed by log deviations."""
    actions, (*inner, (weight, bias)), size = problem.actions, stack.layers, problem.actions.size
    if actions.continuous and len(bias) == given.shape[1] == 2 * size:
        log_std, weight, bias = given[:, size:].mean(0), weight[:size], bias[:size]
        given = actions.centre + actions.half_width * given[:, :size]
    elif actions.continuous and len(bias) == size:
        log_std = np.log(UNKNOWN_STD) if log_std is None else log_std.ravel() - np.log(actions.half_width)
        weight, bias = weight / actions.half_width[:, None], (bias - actions.centre) / actions.half_width
    policy = Policy(problem, Architecture(tuple(len(each) for _, each in inner), stack.activation))
    weights = policy.weights()
    found = {
        f"network.mlp.{2 * depth}.{name}": array
        for depth, layer in enumerate([*inner, (weight, bias)])
        for name, array in zip(("weight", "bias"), layer, strict=True)
    }
    if any(weights[name].shape != array.shape for name, array in found.items()):
        return None
    found |= {"head.log_std": np.zeros(size) + log_std} if actions.continuous else {}
    policy.load_weights(weights | {name: array.astype(np.float32) for name, array in found.items()})
    ours = policy.mode(probes).applied
    if actions.single and given.shape[1] == size:
        ours, given = (
            each - each.max(1, keepdims=True) for each in (policy.outputs(probes).detach().numpy(), given)
        )
    elif given.shape == ours.shape:
        given = given + actions.start if actions.single else actions.rounded(given)
    return policy if given.shape == ours.shape and np.allclose(ours, given, 1e-3, 1e-3) else None


def change_from(origin: Policy, policy: Policy, states: np.ndarray, masks: np.ndarray) -> dict[str, Any]:
    """How far the network has moved from `origin`, at those of the `states` where no rule or region fires."""
    free = ~policy.problem.fired(states).any(1)
    if not free.any():
        return {"states": 0, "kl": None, "other_action": None}
    states, masks, actions = states[free], masks[free], policy.problem.actions
    with torch.no_grad():
        divergence = policy.head.divergence(origin.outputs(states), policy.outputs(states)).mean().item()
    before, after = (each.mode(states, False, masks).applied for each in (origin, policy))
    differs = abs(after - before) > np.where(actions.whole, 0, 0.05 * actions.half_width)
    return {"states": len(states), "kl": max(divergence, 0.0), "other_action": float(differs.any(1).mean())}
