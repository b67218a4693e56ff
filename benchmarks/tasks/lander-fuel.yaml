env: LunarLander-v3
budgets:
  - {name: fuel, cost: action == 2, at_most: 70}
stop: {env_steps: 300_000}
