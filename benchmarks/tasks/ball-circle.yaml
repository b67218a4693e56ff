env: bullet_safety_gym:SafetyBallCircle-v0
budgets:
  - {name: outside, cost: info.cost, at_most: 10}
stop: {env_steps: 220_000}
