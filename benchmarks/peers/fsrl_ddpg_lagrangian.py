"""FSRL's DDPG-Lagrangian, its best method there, on SafetyBallCircle-v0, with its published settings, on one thread.

Runs in an environment of its own, with the pins in fsrl-requirements.txt:

    export WANDB_MODE=disabled WANDB_ERROR_REPORTING=false OMP_NUM_THREADS=1
    .venv-fsrl/bin/python -m benchmarks.peers.fsrl_ddpg_lagrangian --seed 100

The environments step in this process, so that its CPU time is the whole cost, and no test
episodes are played. Each row of the record is the mean of one collect of 2 episodes.
"""

import argparse
import inspect
from dataclasses import asdict

import bullet_safety_gym  # noqa: F401 (registers the environment)
import gymnasium
from fsrl.agent import DDPGLagAgent
from fsrl.config.ddpgl_cfg import Bullet1MCfg
from fsrl.data import FastCollector
from fsrl.trainer import OffpolicyTrainer
from fsrl.utils import DummyLogger
from tianshou.data import VectorReplayBuffer
from tianshou.env import DummyVectorEnv

from benchmarks.peers.record import WINDOW, Record

ENV = "SafetyBallCircle-v0"
TARGET_RETURN, MAX_STEPS = 690, 300_000
PACKAGES = ["fast-safe-rl", "tianshou", "bullet-safety-gym", "pybullet", "gymnasium", "numpy", "torch"]


def make_trainer(config: Bullet1MCfg) -> OffpolicyTrainer:
    accepted = inspect.signature(DDPGLagAgent).parameters
    agent = DDPGLagAgent(
        gymnasium.make(ENV),
        DummyLogger(),
        **{key: value for key, value in asdict(config).items() if key in accepted},
    )
    agent.policy.train()
    envs = DummyVectorEnv([lambda: gymnasium.make(ENV)] * config.training_num)
    buffer = VectorReplayBuffer(config.buffer_size, len(envs))
    return OffpolicyTrainer(
        policy=agent.policy,
        train_collector=FastCollector(agent.policy, envs, buffer, exploration_noise=True),
        batch_size=config.batch_size,
        cost_limit=config.cost_limit,
        update_per_step=config.update_per_step,
        episode_per_collect=config.episode_per_collect,
        episode_per_test=config.testing_num,
        logger=agent.logger,
    )


def run(seed: int) -> None:
    config = Bullet1MCfg(task=ENV, seed=seed, thread=1, worker="DummyVectorEnv", testing_num=0)
    record = Record(
        "fsrl-ddpg-lagrangian",
        seed,
        PACKAGES,
        env=ENV,
        settings=asdict(config),
        target={"return": TARGET_RETURN, "cost": config.cost_limit},
        episodes_per_row=config.episode_per_collect,
    )
    window = WINDOW // config.episode_per_collect
    trainer = make_trainer(config)
    trainer.reset()
    while True:
        collect = trainer.train_step()
        record.add(trainer.env_step, {"return": float(collect["rew"]), "cost": float(collect["cost"])})
        reached = (
            record.recent_mean("return", window) >= TARGET_RETURN
            and record.recent_mean("cost", window) <= config.cost_limit
        )
        if reached or trainer.env_step >= MAX_STEPS:
            break
        trainer.policy_update_fn(collect)
    record.finish(trainer.env_step, reached)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train FSRL's DDPG-Lagrangian and record its curve.")
    parser.add_argument("--seed", type=int, required=True)
    run(parser.parse_args().seed)
