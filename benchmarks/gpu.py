"""An image update and an off-policy update, on the CPU and on the GPU if there is one. `make gpu` runs this."""

from tempfile import TemporaryDirectory

import torch

from benchmarks.harness import column, publish, spread
from benchmarks.tasks.frames import Frames
from rllib_ntk import ConstrainedPGConfig

UPDATES = 3
CASES = {
    "PPO, 1,024 frames of 84 × 84 × 3": (Frames, {"batch_steps": 1024, "epochs": 1}),
    "Off-policy, 512 steps of Pendulum": ("Pendulum-v1", {"loss": "off_policy", "batch_steps": 512}),
}


def learning_seconds(env: object, settings: dict, gpus: int) -> str:
    """Wall time, as the run logs it. The first update is not counted."""
    with TemporaryDirectory() as folder:
        config = ConstrainedPGConfig().environment(env).training(**settings)
        algo = config.learners(num_gpus_per_learner=gpus).run(out=folder).build_algo()
        algo.finishes_itself = False
        for _ in range(1 + UPDATES):
            algo.train()
        algo.stop()
        return spread(column(algo.run_folder / "updates.csv", "learn_seconds")[-UPDATES:], 2)


if __name__ == "__main__":
    devices = {"CPU": 0} | ({torch.cuda.get_device_name(): 1} if torch.cuda.is_available() else {})
    rows = [
        {"Seconds an update": name}
        | {device: learning_seconds(*case, gpus) for device, gpus in devices.items()}
        for name, case in CASES.items()
    ]
    publish("devices", rows)
