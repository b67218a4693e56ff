env: InvertedDoublePendulum-v4
budgets:
  - {name: drift, cost: "abs(obs[0]) > 0.5", at_most: 50}
stop: {env_steps: 200_000}
