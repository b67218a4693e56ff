"""The kernel and the paper's update, beside torch.func, ASDL and the equations as printed.

Contenders take turns within each repeat, on one thread and in float32, and must agree on the answer.
Run: OMP_NUM_THREADS=1 python -m benchmarks.kernel [--device cuda] [--quick]
"""

import argparse
import os
import time
import warnings
from collections.abc import Callable
from itertools import accumulate, pairwise

import numpy as np
import torch
from asdl.kernel import empirical_class_wise_hadamard_ntk
from torch import Tensor, nn

from benchmarks.harness import Row, publish, table
from benchmarks.machine import hardware
from rllib_ntk.core.fictitious_returns import augment
from rllib_ntk.core.kernel import linearise
from rllib_ntk.core.optimiser import piece_rows
from rllib_ntk.core.rows import Rows
from rllib_ntk.policy.convolutions import convolutions
from rllib_ntk.spaces.observations import Image
from tests.oracles import smallest_returns_cvxpy

WIDE, DEEP, CARTPOLE = (17, 5000, 25), (17, 256, 256, 25), (4, 5000, 2)
FRAMES = (3 * 84 * 84, 256, 4)  # read by the default convolutions
KERNELS = {
    "cpu": [(WIDE, 256), (DEEP, 256), (CARTPOLE, 18), (FRAMES, 128), (WIDE, 2560), (DEEP, 2560)],
    "cuda": [(widths, states) for widths in (WIDE, DEEP, FRAMES) for states in (256, 1024, 4096, 8192)],
}
UPDATES = [(500, 64), (5000, 64), (500, 640)]  # steps and constraints, on the wide network
LARGEST_JACOBIAN = {"cpu": 6e8, "cuda": 2e10}  # bytes; past it, peers that store one sit out
LR = 1e-4
SHORTEST_TURN = 0.05  # seconds: a quicker contender is called several times in its turn

Contenders = dict[str, Callable[[], Tensor]]


def network_of(widths: tuple[int, ...], device: str) -> nn.Sequential:
    torch.manual_seed(0)
    layers: list[nn.Module] = []
    if widths == FRAMES:
        branches, size = convolutions([Image(0, (3, 84, 84), False)], widths[0])
        layers, widths = list(branches.stacks[0]), (size, *widths[1:])
    layers += [part for shape in pairwise(widths) for part in (nn.Linear(*shape), nn.ReLU())]
    return nn.Sequential(*layers[:-1]).to(device)


def jacobian_fits(network: nn.Module, rows: int, device: str) -> bool:
    return 4 * rows * sum(weight.numel() for weight in network.parameters()) <= LARGEST_JACOBIAN[device]


def taken(logits: Tensor, actions: Tensor) -> Tensor:
    """The probability of each row's action, as a column."""
    return logits.softmax(-1).gather(-1, actions[..., None])


def jacobians(network: nn.Module, states: Tensor, actions: Tensor) -> list[Tensor]:
    """Of the actions' probabilities: [states, entries] for each weight tensor."""

    def probability(weights: dict[str, Tensor], state: Tensor, action: Tensor) -> Tensor:
        return taken(torch.func.functional_call(network, weights, (state[None],))[0], action)[0]

    weights = {name: weight.detach() for name, weight in network.named_parameters()}
    parts = torch.func.vmap(torch.func.grad(probability), (None, 0, 0))(weights, states, actions)
    return [part.flatten(1) for part in parts.values()]


def contract(left: list[Tensor], right: list[Tensor]) -> Tensor:
    return torch.stack([a @ b.T for a, b in zip(left, right, strict=True)]).sum(0)


class OneOutput(nn.Module):
    """ASDL makes a backward pass per output, so it is given only the one that is wanted."""

    def __init__(self, network: nn.Module, actions: Tensor) -> None:
        super().__init__()
        self.network, self.actions = network, actions

    def forward(self, states: Tensor) -> Tensor:
        return taken(self.network(states), self.actions)


def kernel_contenders(widths: tuple[int, ...], count: int, device: str) -> Contenders:
    network = network_of(widths, device)
    states, actions = torch.randn(count, widths[0]).to(device), torch.randint(widths[-1], (count,)).to(device)
    wrapped = OneOutput(network_of(widths, device), actions)

    def by_jacobian() -> Tensor:
        parts = jacobians(network, states, actions)
        return contract(parts, parts)

    return {
        "ours": lambda: linearise(network, states, lambda logits: taken(logits, actions)[:, 0]).kernel(),
        "ASDL": lambda: empirical_class_wise_hadamard_ntk(wrapped, states)[:, :, 0],
    } | ({"torch.func": by_jacobian} if jacobian_fits(network, count, device) else {})


def update_contenders(steps: int, constraints: int, device: str) -> Contenders:
    """Each gives the weight change of one update. Every constraint asks for a tenth more probability."""
    network, count = network_of(WIDE, device), steps + constraints
    states, actions = torch.randn(count, WIDE[0]).to(device), torch.randint(WIDE[-1], (count,)).to(device)
    batch, constrained = (states[:steps], actions[:steps]), (states[steps:], actions[steps:])
    returns = torch.randn(steps).to(device)
    bounds = 1.1 * taken(network(constrained[0]), constrained[1])[:, 0].detach().double()
    cells = nn.functional.one_hot(constrained[1], WIDE[-1]).bool()
    equal = torch.zeros_like(bounds, dtype=torch.bool)

    def gradient(states: Tensor, actions: Tensor, returns: Tensor) -> Tensor:
        gain = returns @ taken(network(states), actions)[:, 0].log()
        return torch.cat([part.flatten() for part in torch.autograd.grad(gain, list(network.parameters()))])

    def ours() -> Tensor:
        """As `Trainer` does it."""
        pieces = (each.split(piece_rows(WIDE, states.device)) for each in (*batch, returns))
        plain = sum(map(gradient, *pieces, strict=True))
        rows = Rows(constrained[0], cells, bounds.logit(), equal, ~equal)
        return LR * (plain + augment(network, nn.Identity(), rows, plain, LR).gradient)

    def as_printed() -> Tensor:
        """Both kernels of Eq. 6, the program of Eq. 7, and a step on the augmented batch."""
        with torch.no_grad():
            batch_p, p = taken(network(states), actions)[:, 0].split([steps, constraints])
        at_constraints = jacobians(network, *constrained)
        drift = LR * contract(at_constraints, jacobians(network, *batch)) @ (returns / batch_p)
        effect = LR * contract(at_constraints, at_constraints) / p
        # In units that make the program's entries about 1, or the solver's tolerances would swallow it.
        unit = effect.diagonal().mean().double()
        program = (effect / unit).double(), (bounds - p - drift) / unit, equal
        fictitious = smallest_returns_cvxpy(*(part.cpu().numpy() for part in program))
        return LR * gradient(states, actions, torch.cat([returns, returns.new_tensor(fictitious)]))

    return {"ours": ours} | ({"as printed": as_printed} if jacobian_fits(network, count, device) else {})


def seconds(contender: Callable[[], Tensor], calls: int, device: str) -> float:
    """Per call: of this process's processor time, or of the clock once the GPU is done."""

    def now() -> float:
        if device == "cpu":
            return time.process_time()
        torch.cuda.synchronize()
        return time.perf_counter()

    start = now()
    for _ in range(calls):
        contender()
    return (now() - start) / calls


def peak_bytes(contender: Callable[[], Tensor], device: str) -> int:
    """The most that tensors took at once, beyond what was there before. NumPy's arrays are not counted."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        contender()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        contender()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))


def race(contenders: Contenders, repeats: int, device: str) -> dict[str, dict[str, float]]:
    answers = {name: contender() for name, contender in contenders.items()}  # and warms each up
    errors = {
        name: float((a - answers["ours"]).norm() / answers["ours"].norm()) for name, a in answers.items()
    }
    if max(errors.values()) > 1e-2:
        raise SystemExit(f"The contenders disagree. Relative to ours: {errors}")
    calls = {name: int(SHORTEST_TURN / seconds(each, 1, device)) + 1 for name, each in contenders.items()}
    turns = [
        [seconds(each, calls[name], device) for name, each in contenders.items()] for _ in range(repeats)
    ]
    quartiles = 1e3 * np.percentile(turns, [25, 50, 75], axis=0).T
    return {
        name: dict(zip(("q1_ms", "median_ms", "q3_ms"), times.tolist(), strict=True))
        | {"peak_mb": peak_bytes(contender, device) / 1e6, "relative_difference": errors[name]}
        for (name, contender), times in zip(contenders.items(), quartiles, strict=True)
    }


def rows_of(races: dict[str, dict[str, dict[str, float]]]) -> list[Row]:
    return [
        {
            "": job if name == "ours" else "",
            "Method": name,
            "ms, median (quartiles)": f"{row['median_ms']:.2f} ({row['q1_ms']:.2f} to {row['q3_ms']:.2f})",
            "Time / ours": f"{row['median_ms'] / figures['ours']['median_ms']:.1f}",
            "Peak MB": f"{row['peak_mb']:.1f}",
            "Memory / ours": f"{row['peak_mb'] / figures['ours']['peak_mb']:.1f}",
        }
        for job, figures in races.items()
        for name, row in figures.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=list(KERNELS), default="cpu")
    parser.add_argument("--quick", action="store_true", help="the usual sizes only, and nothing is saved")
    options = parser.parse_args()
    device, repeats = options.device, 3 if options.quick else 11
    if device == "cpu" and os.environ.get("OMP_NUM_THREADS") != "1":
        raise SystemExit("Set OMP_NUM_THREADS=1: the times are processor times of one thread.")
    warnings.filterwarnings("ignore", "Using a non-full backward hook")  # ASDL's
    print(f"{hardware()}; on {device}; torch {torch.__version__}; {repeats} repeats")
    kernels = {
        f"{'84 × 84 × 3, convolutions' if widths == FRAMES else '-'.join(map(str, widths))}, {count:,} states": race(
            kernel_contenders(widths, count, device), repeats, device
        )
        for widths, count in KERNELS[device][: 4 if options.quick else None]
    }
    updates = {
        f"{steps:,} steps, {count} constraints": race(
            update_contenders(steps, count, device), repeats, device
        )
        for steps, count in UPDATES[: 1 if options.quick else None]
    }
    for name, races in ("kernel", kernels), ("update", updates):
        if options.quick:
            print(table(rows_of(races)))
        else:
            publish(f"{name}-{device}", rows_of(races))


if __name__ == "__main__":
    main()
