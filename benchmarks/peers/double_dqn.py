"""Double DQN (van Hasselt et al.), which Stable-Baselines3 does not ship."""

import torch
from stable_baselines3 import DQN


class DoubleDQN(DQN):
    """The online network chooses the next action, and the target network values it."""

    def train(self, gradient_steps: int, batch_size: int = 100) -> None:
        # DQN.train takes the largest of the target network's outputs, so it is shown only the chosen one.
        def chosen(
            module: torch.nn.Module, inputs: tuple[torch.Tensor], values: torch.Tensor
        ) -> torch.Tensor:
            return values.gather(1, self.q_net(*inputs).argmax(1, keepdim=True))

        with self.q_net_target.register_forward_hook(chosen):
            super().train(gradient_steps, batch_size)
