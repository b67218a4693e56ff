# Land a rocket, with a proof that the network alone brakes, rights a tilt, and cuts the engines once down.
# Each region spans all six continuous features.
env: LunarLander-v3
constraints:
  - name: falling_fast
    within: {x: [-0.6, 0.6], y: [0, 0.8], x_dot: [-0.6, 0.6], y_dot: [-1.5, -0.6],
             angle: [-0.15, 0.15], angle_dot: [-0.3, 0.3], left_leg: [0, 0], right_leg: [0, 0]}
    action: main
    at_least: 0.95
  - name: tipping_right
    within: {x: [-0.6, 0.6], y: [0.2, 1.5], x_dot: [-0.3, 0.8], y_dot: [-0.8, 0.2],
             angle: [-0.8, -0.25], angle_dot: [-1, 0], left_leg: [0, 0], right_leg: [0, 0]}
    action: left
    at_least: 0.95
  - name: tipping_left
    within: {x: [-0.6, 0.6], y: [0.2, 1.5], x_dot: [-0.8, 0.3], y_dot: [-0.8, 0.2],
             angle: [0.25, 0.8], angle_dot: [0, 1], left_leg: [0, 0], right_leg: [0, 0]}
    action: right
    at_least: 0.95
  - name: landed
    within: {x: [-0.6, 0.6], y: [-0.1, 0.1], x_dot: [-0.1, 0.1], y_dot: [-0.1, 0.1],
             angle: [-0.2, 0.2], angle_dot: [-0.1, 0.1], left_leg: [1, 1], right_leg: [1, 1]}
    action: nothing
    at_least: 0.95
stop: {env_steps: 200_000}
