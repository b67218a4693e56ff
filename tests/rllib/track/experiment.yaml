env: track.py:Track
features: [x, time]
actions: {left: 0, right: 1}
constraints:
  - {name: edge, at: {x: 1.5, time: [0, 0.5, 1]}, action: left, at_least: 0.9}
  - {name: behind, when: x < -0.5, action: right, at_least: 0.8}
budgets:
  - {name: ahead, cost: {call: "track_physics:is_ahead"}, at_most: 1}
algorithm: {hidden: [16], critic_hidden: [8], batch_steps: 65, minibatch: 1000, epochs: 2, lr: 0.01, judge_episodes: 8}
resources: {envs_per_runner: 3}
stop: {env_steps: 390}
