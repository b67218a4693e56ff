format: 2
env: Pendulum-v1
env_config: {max_episode_steps: 20}
constraints:
  - name: brake
    action:
      '0': [null, -0.5]
    at_least: 0.9
    when: angle_dot > 1
  - {name: smooth, require: abs(action.torque - previous(action.torque)) <= 3}
algorithm:
  loss: off_policy
  enforce: project
  guard: true
  hidden: [16]
  activation: relu
  network: null
  rbf: null
  convolutions: true
  scale_inputs: true
  initialisation: uniform_policy
  precision: float32
  critic_hidden: [4]
  optimizer: adam
  lr: 0.001
  grad_clip: null
  critic_lr: 0.001
  gamma: 0.99
  gae_lambda: 0.95
  clip: 0.15
  adaptive_pace: false
  entropy: 0.0
  batch_steps: 64
  minibatch: 128
  epochs: 1
  replay_steps: 1000000
  replay_ratio: null
  warm_up_steps: null
  memory: 64
  margin: 0.5
  penalty: 0.0
  region_search: gradient
  repair_seconds: 60.0
  dual: {method: pid, step: 0.1, schedule: constant, half_life: 100.0, proportional: 1.0, initial: 0.0}
  judge_episodes: 5
resources: {env_runners: 0, learners: 0, gpus_per_learner: 0.0, envs_per_runner: null}
stop: {env_steps: 128}
seed: 0
versions: {rllib-ntk: 0.1.0, python: 3.11.7, ray: 2.61.0, torch: 2.13.0+cpu, gymnasium: 1.2.2, highway-env: 1.12.2, numpy: 2.4.6}
