# Balance a pole, with a proof that the network alone pushes the right way whenever the pole is falling.
env: CartPole-v1
constraints:
  - name: falling_right
    within: {x: [-2.4, 2.4], x_dot: [-2, 2], angle: [0.1, 0.25], angle_dot: [0, 3]}
    action: right
    at_least: 0.95
  - name: falling_left
    within: {x: [-2.4, 2.4], x_dot: [-2, 2], angle: [-0.25, -0.1], angle_dot: [-3, 0]}
    action: left
    at_least: 0.95
stop: {env_steps: 40_000}
