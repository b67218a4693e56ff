env: CartPole-v1
budgets:
  - {name: lane, stay_in: abs(x) < 0.4, probability: 0.9}
stop: {env_steps: 100_000}
