env: CliffWalkingSlippery-v1
env_config: {max_episode_steps: 200}
budgets:
  - {name: falls, cost: reward == -100, at_most: 0.1}
stop: {env_steps: 200_000}
