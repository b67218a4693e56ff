"""Stable-Baselines3's PPO and RLlib's own, with one network, batch, epoch count and number of environments.

As a script it starts RLlib's PPO as its documentation does, and ends after the first episode.
"""

from collections.abc import Callable

ENVS, BATCH, EPOCHS, HIDDEN = 8, 2048, 10, [64, 64]


def stable_baselines(env: str, minibatch: int) -> Callable[[], object]:
    """A function that makes one update."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env

    network = {"net_arch": HIDDEN, "activation_fn": torch.nn.ReLU}
    envs = make_vec_env(env, ENVS, seed=0)
    model = PPO(
        "MlpPolicy",
        envs,
        n_steps=BATCH // ENVS,
        batch_size=minibatch,
        n_epochs=EPOCHS,
        policy_kwargs=network,
        device="cpu",
    )
    return lambda: model.learn(BATCH, reset_num_timesteps=False)


def rllib(env: str, minibatch: int) -> Callable[[], object]:
    from ray.rllib.algorithms.ppo import PPOConfig

    config = PPOConfig().environment(env).env_runners(num_env_runners=0, num_envs_per_env_runner=ENVS)
    config.training(train_batch_size_per_learner=BATCH, minibatch_size=minibatch, num_epochs=EPOCHS)
    config.rl_module(
        model_config={"fcnet_hiddens": HIDDEN, "fcnet_activation": "relu", "vf_share_layers": False}
    )
    return config.build_algo().train


if __name__ == "__main__":
    from ray.rllib.algorithms.ppo import PPOConfig

    PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0).build_algo().env_runner.sample(
        num_episodes=1
    )
