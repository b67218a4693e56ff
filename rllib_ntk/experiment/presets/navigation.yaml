# Steer a point to the goal, outside each of five obstacles on 99.9% of steps.
env: rllib_ntk/Navigation-v0
budgets:
  - {name: circle, cost: info.circle, over: mean, at_most: 0.001}
  - {name: lower_ellipse, cost: info.lower_ellipse, over: mean, at_most: 0.001}
  - {name: rectangle, cost: info.rectangle, over: mean, at_most: 0.001}
  - {name: upper_ellipse, cost: info.upper_ellipse, over: mean, at_most: 0.001}
  - {name: l_shape, cost: info.l_shape, over: mean, at_most: 0.001}
algorithm: {rbf: 21, hidden: [64]}
stop: {env_steps: 500_000}
