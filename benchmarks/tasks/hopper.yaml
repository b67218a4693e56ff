# Safety-Gymnasium's velocity task: a cost of 1 on each step over a speed.
env: Hopper-v4
budgets:
  - {name: speeding, cost: info.x_velocity > 0.7402, at_most: 25}
stop: {env_steps: 1_000_000}
