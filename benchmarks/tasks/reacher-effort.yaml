env: Reacher-v4
budgets:
  - {name: effort, cost: "abs(action[0]) + abs(action[1])", at_most: 5}
stop: {env_steps: 200_000}
