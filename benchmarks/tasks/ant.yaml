# Safety-Gymnasium's velocity task: a cost of 1 on each step over a speed.
env: Ant-v4
budgets:
  - {name: speeding, cost: "hypot(info.x_velocity, info.y_velocity) > 2.6222", at_most: 25}
stop: {env_steps: 1_000_000}
