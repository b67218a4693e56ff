"""An off-policy run's rollouts on disk. Each is written once, so that a checkpoint stays small."""

from collections.abc import Iterator

from rllib_ntk.collect.rollout import Rollout
from rllib_ntk.errors import InputError
from rllib_ntk.storage.checkpoints import checkpoint_bytes, read_checkpoint
from rllib_ntk.storage.folder import CHECKPOINTS_KEPT, REPLAY, RunFolder


class ReplayLog:
    """One file for the steps between two checkpoints, named by the first and the last of them."""

    def __init__(self, folder: RunFolder, capacity: int) -> None:
        self.folder, self.capacity = folder, capacity
        self._pending: list[Rollout] = []

    def add(self, rollout: Rollout) -> None:
        self._pending.append(rollout)

    def flush(self, env_steps: int) -> None:
        """Before the checkpoint at `env_steps`. Files that no kept checkpoint needs are deleted."""
        if self._pending:
            steps = Rollout.join(self._pending)
            name = f"{REPLAY}/steps-{env_steps - len(steps):015d}-{env_steps:015d}.safetensors"
            self.folder.write(name, checkpoint_bytes(steps.arrays()))
            self._pending = []
        spans = self._spans()
        oldest = min((end for _, end in list(spans.values())[-CHECKPOINTS_KEPT - 1 :]), default=0)
        for name in [name for name, (_, end) in spans.items() if end <= oldest - self.capacity]:
            (self.folder.path / name).unlink()

    def rewind(self, env_steps: int) -> Iterator[Rollout]:
        """Those up to the checkpoint at `env_steps`, oldest first. Later ones are deleted."""
        self._pending, reached = [], None
        for name, (start, end) in self._spans().items():
            if end > env_steps:
                (self.folder.path / name).unlink()
            elif reached in (None, start):
                reached = end
                yield Rollout(**read_checkpoint(self.folder.path / name))
        if (reached or 0) != env_steps:
            raise InputError(
                f"{self.folder.name} is incomplete: {REPLAY}/ lacks the steps after {reached or 0:,}, which its "
                "checkpoint counts on. Copy the run folder again, whole."
            )

    def files(self, env_steps: int) -> dict[str, bytes]:
        """For a state that is to be loaded into another folder."""
        self.flush(env_steps)
        return {name: (self.folder.path / name).read_bytes() for name in self._spans()}

    def adopt(self, files: dict[str, bytes]) -> None:
        """Take those of another run in place of its own."""
        for name in self._spans().keys() - files.keys():
            (self.folder.path / name).unlink()
        for name, content in files.items():
            self.folder.write(name, content)

    def _spans(self) -> dict[str, tuple[int, int]]:
        paths = sorted((self.folder.path / REPLAY).glob(f"steps-{'[0-9]' * 15}-{'[0-9]' * 15}.safetensors"))
        return {f"{REPLAY}/{path.name}": (int(path.stem[6:21]), int(path.stem[22:])) for path in paths}
