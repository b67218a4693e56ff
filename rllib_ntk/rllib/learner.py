"""The Learner: it takes the gradient steps and computes the kernel, on its own device."""

import os
import socket
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import ray
import torch
import torch.distributed as dist
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.learner.torch.torch_learner import TorchLearner

from rllib_ntk.cluster import internals
from rllib_ntk.collect.rollout import Rollout
from rllib_ntk.collect.seeds import stream
from rllib_ntk.core.process_group import ProcessGroup
from rllib_ntk.policy.threads import threads_for
from rllib_ntk.train.finisher import Finisher
from rllib_ntk.train.trainer import Trainer

type Update = tuple[dict[str, Any], dict[str, np.ndarray]]
"""An update's metrics and, from the first learner, the policy's weights after it."""


class ConstrainedLearner(TorchLearner):
    """RLlib's own `update` is not used: its pipeline adds a phantom step and standardises per shard."""

    def __repr__(self) -> str:
        return "rllib-ntk learner"  # Ray reads this before the learner is given its index

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        experiment = self.config.experiment
        group = ProcessGroup(self._learner_index, max(1, self.config.num_learners))
        self.trainer = Trainer(
            self.module[DEFAULT_MODULE_ID].policy,
            experiment.algorithm,
            stream(experiment.seed, "learner"),
            group,
        )

    def compute_loss_for_module(self, **kwargs: Any) -> Any:
        raise NotImplementedError("Each agent has its own losses, in rllib_ntk.agents. Call `learn`.")

    def _make_modules_ddp_if_necessary(self) -> None:
        """The trainer sums gradients itself: DDP would average uneven shards, and hang on an empty one."""

    def open_group(self) -> Path | tuple[str, int]:
        """Open the place where the learners meet, on this node's address in the cluster and no other."""
        host = ray.util.get_node_ip_address()
        if host.startswith("127.") or host == "::1":  # one machine; a TCP store would ask DNS for its name
            return Path(internals.this_node().get_session_dir_path(), f"group-{uuid.uuid4().hex}")
        listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        port = listener.getsockname()[1]
        self._store = dist.TCPStore(
            host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
        )
        return host, port

    def join_group(self, address: Path | tuple[str, int]) -> None:
        group, own_gpu = self.trainer.group, self.config.num_gpus_per_learner >= 1
        store: dist.Store
        if isinstance(address, Path):
            store = dist.FileStore(str(address), group.size)
        else:
            store = dist.TCPStore(*address) if group.rank else self._store
        if own_gpu:
            torch.cuda.set_device(self.device)
        if interface := interface_of(ray.util.get_node_ip_address()):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        backend = "nccl" if own_gpu else "gloo"  # NCCL refuses learners that share a GPU
        dist.init_process_group(backend, store=store, rank=group.rank, world_size=group.size)

    def start(self, start_states: np.ndarray, origin: dict[str, np.ndarray] | None = None) -> Update:
        with without_tf32():
            return self._with_weights(self.trainer.start(start_states, origin))

    def learn(self, rollout: Rollout, remembered: bool = False) -> Update:
        with without_tf32():
            return self._with_weights(self.trainer.update(rollout, remembered))

    def finish(self, step: str, **keywords: Any) -> Any:
        """Call that method of its `Finisher`."""
        with without_tf32(), threads_for(self.trainer.policy):
            return getattr(self._finisher, step)(**keywords)

    @cached_property
    def _finisher(self) -> Finisher:
        return Finisher(self.config.experiment, self.trainer.policy.problem, self.trainer.policy.device)

    def _with_weights(self, metrics: dict[str, Any]) -> Update:
        return metrics, {} if self.trainer.group.rank else self.trainer.policy.weights()

    def load_weights(self, weights: dict[str, np.ndarray]) -> None:
        self.trainer.load_weights(weights)

    def remember(self, rollout: Rollout) -> None:
        self.trainer.agent.remember(rollout)

    def trainer_metrics(self) -> dict[str, Any]:
        return self.trainer.metrics()

    def trainer_state(self) -> dict[str, Any]:
        return self.trainer.state()

    def load_trainer_state(self, state: dict[str, Any]) -> dict[str, np.ndarray]:
        self.trainer.load_state(state)
        return self.trainer.policy.weights()


@contextmanager
def without_tf32() -> Iterator[None]:
    """TF32 keeps three digits, so points that were met on the GPU would not be met on the runners' CPUs."""
    was_on = torch.backends.cuda.matmul.fp32_precision == "tf32"
    convolutions, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False  # on by default
    if was_on:
        torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = convolutions
        if was_on:
            torch.set_float32_matmul_precision("high")


def interface_of(address: str) -> str | None:
    """The network interface that has this address. Gloo would go by the host's name, which Debian maps to 127.0.1.1."""
    owners = (
        name for name, own in psutil.net_if_addrs().items() if address in (each.address for each in own)
    )
    return next(owners, None)
