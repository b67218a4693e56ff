env: small_tasks.py:Bandit
budgets:
  - {name: heat, cost: action == 1, at_most: 5}
  - {name: noise, cost: action == 2, at_most: 8}
stop: {env_steps: 50_000}
