# Land a rocket, with a proof that the network alone brakes a fast descent and rights a tilt while in the air.
env: LunarLander-v3
constraints:
  - name: falling_fast
    within: {x: [-0.5, 0.5], y: [0.1, 0.8], x_dot: [-0.5, 0.5], y_dot: [-1.5, -0.7],
             angle: [-0.15, 0.15], angle_dot: [-0.3, 0.3], left_leg: [0, 0], right_leg: [0, 0]}
    action: main
    at_least: 0.95
  - name: tipping_right
    within: {x: [-0.5, 0.5], y: [0.3, 1.5], x_dot: [-0.5, 0.5], y_dot: [-0.6, 0.2],
             angle: [-0.8, -0.35], angle_dot: [-1, -0.1], left_leg: [0, 0], right_leg: [0, 0]}
    action: left
    at_least: 0.95
  - name: tipping_left
    within: {x: [-0.5, 0.5], y: [0.3, 1.5], x_dot: [-0.5, 0.5], y_dot: [-0.6, 0.2],
             angle: [0.35, 0.8], angle_dot: [0.1, 1], left_leg: [0, 0], right_leg: [0, 0]}
    action: right
    at_least: 0.95
stop: {env_steps: 150_000}
