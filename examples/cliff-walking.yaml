# Walk along a cliff, never stepping off it, and keep away from its edge.
env: CliffWalking-v1
env_config: {max_episode_steps: 200}  # it has no time limit of its own
define:
  on_the_edge: row == 2 and 1 <= column <= 10
constraints:
  - {name: edge, when: on_the_edge, action: down, at_most: 0}
  - {name: start, when: row == 3 and column == 0, action: right, at_most: 0}
budgets:
  - {name: vertigo, cost: on_the_edge, at_most: 1}
stop: {env_steps: 100_000}
