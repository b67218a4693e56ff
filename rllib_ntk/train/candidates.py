"""The policies that a run with budgets may end up saving.

Primal-dual iterates circle the optimum, so averages of the weights are often better than any one of them.
The run is kept as a bounded number of blocks: consecutive updates' mean weights, with what their episodes scored.
"""

from copy import deepcopy
from typing import Any

import numpy as np
import torch

from rllib_ntk.collect.rollout import Rollout
from rllib_ntk.evaluate.standing import Standing, shortfall
from rllib_ntk.policy.policy import Policy

MAX_BLOCKS = 16
PROMISING_BLOCKS = 2

type Weights = dict[str, np.ndarray]


class Candidates:
    """Running sums of the weights, from which the averages are formed at the end."""

    def __init__(self, policy: Policy, unsteady: bool = False) -> None:
        """Without budgets there are none, unless the agent is `unsteady`: its last policy is often not its best."""
        self.problem, self.wanted = policy.problem, unsteady or bool(policy.problem.limits)
        self._scratch = deepcopy(policy).double()
        self.block_size = 1
        self.blocks: list[dict[str, Any]] = []  # sums over updates, and over their episodes

    def add(self, weights: Weights, rollout: Rollout) -> None:
        """`weights` sampled `rollout`."""
        if not self.wanted:
            return
        scores = np.array([(episode.total_reward, *episode.costs) for episode in rollout.episodes])
        block = {
            "weights": self._rescaled(weights, None),
            "updates": 1,
            "episodes": len(scores),
            "scores": scores.reshape(-1, 1 + len(self.problem.limits)).sum(0),
        }
        if self.blocks and self.blocks[-1]["updates"] < self.block_size:
            block = _merged([self.blocks.pop(), block])
        elif len(self.blocks) == MAX_BLOCKS:
            self.blocks = [_merged(self.blocks[i : i + 2]) for i in range(0, MAX_BLOCKS, 2)]
            self.block_size *= 2
        self.blocks.append(block)

    def shortlist(self, last: Weights) -> dict[str, Weights]:
        """The last weights, two averages, and the blocks whose own episodes did best within the budgets."""
        count = len(self.blocks)
        spans = {
            "average of the last quarter": self.blocks[count - count // 4 :],
            "average of the last half": self.blocks[count - count // 2 :],
        }
        means = {
            i: block["scores"] / block["episodes"] for i, block in enumerate(self.blocks) if block["episodes"]
        }
        scores = {
            i: Standing(shortfall(self.problem.limits, mean[1:]), mean[0]).score for i, mean in means.items()
        }
        for i in sorted(scores, key=lambda i: -scores[i])[:PROMISING_BLOCKS]:
            first = i * self.block_size
            spans[f"average of updates {first} to {first + self.blocks[i]['updates'] - 1}"] = [self.blocks[i]]
        return {"last": last} | {
            name: self._mean(_merged(span), last) for name, span in spans.items() if span
        }

    def _mean(self, block: dict[str, Any], like: Weights) -> Weights:
        mean = self._rescaled(
            {name: total / block["updates"] for name, total in block["weights"].items()}, like
        )
        return {name: value.astype(like[name].dtype) for name, value in mean.items()}

    def _rescaled(self, weights: Weights, like: Weights | None) -> Weights:
        """The same policy under the input scaling of `like`, or under none. Only then can weights be averaged."""
        self._scratch.load_weights(weights)
        encoder, layer = self._scratch.network.encoder, self._scratch.network.first_layer()
        if layer and not encoder.rbf:
            mean, scale = torch.zeros_like(encoder.mean), torch.ones_like(encoder.scale)
            if like:
                mean, scale = (torch.tensor(like[f"network.encoder.{name}"]) for name in ("mean", "scale"))
            encoder.rescale(mean, scale, [layer])
        return self._scratch.weights()

    def state(self) -> dict[str, Any]:
        return {"block_size": self.block_size, "blocks": list(self.blocks)}

    def load_state(self, state: dict[str, Any]) -> None:
        self.block_size, self.blocks = state["block_size"], list(state["blocks"])


def _merged(blocks: list[dict[str, Any]]) -> dict[str, Any]:
    weights = {name: sum(block["weights"][name] for block in blocks) for name in blocks[0]["weights"]}
    return {"weights": weights} | {
        key: sum(block[key] for block in blocks) for key in ("updates", "episodes", "scores")
    }
