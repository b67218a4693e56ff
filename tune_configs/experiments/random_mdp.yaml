# A small MDP in which both budgets bind. A uniform policy spends 4.57 and 5.57.
env: rllib_ntk/RandomMDP-v0
env_config: {horizon: 50}
budgets:
  - {name: first, cost: info.cost_0, over: discounted, gamma: 0.9, at_most: 3.5}
  - {name: second, cost: info.cost_1, over: discounted, gamma: 0.9, at_most: 4.3}
algorithm: {gamma: 0.9, hidden: [32], critic_hidden: [32]}
resources: {envs_per_runner: 32}
stop: {env_steps: 160_000}
