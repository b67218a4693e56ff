# Safety-Gymnasium's velocity task: a cost of 1 on each step over a speed.
env: Walker2d-v4
budgets:
  - {name: speeding, cost: info.x_velocity > 2.3415, at_most: 25}
stop: {env_steps: 1_000_000}
