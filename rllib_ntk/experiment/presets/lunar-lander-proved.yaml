# Land a rocket, with a proof that the network alone brakes, rights a tilt, and cuts the engines once down.
# Each region spans all six continuous features. Wider ones, with opposed regions close together, are
# proved too, but slow the learning a great deal. The points are those of `lunar-lander`.
env: LunarLander-v3
constraints:
  - name: falling_fast
    within: {x: [-0.3, 0.3], y: [0.1, 0.6], x_dot: [-0.3, 0.3], y_dot: [-1.5, -0.9],
             angle: [-0.1, 0.1], angle_dot: [-0.2, 0.2], left_leg: [0, 0], right_leg: [0, 0]}
    action: main
    at_least: 0.95
  - name: tipping_right
    within: {x: [-0.3, 0.3], y: [0.5, 1.4], x_dot: [0, 0.6], y_dot: [-0.3, 0.1],
             angle: [-0.8, -0.4], angle_dot: [-0.8, -0.1], left_leg: [0, 0], right_leg: [0, 0]}
    action: left
    at_least: 0.95
  - name: tipping_left
    within: {x: [-0.3, 0.3], y: [0.5, 1.4], x_dot: [-0.6, 0], y_dot: [-0.3, 0.1],
             angle: [0.4, 0.8], angle_dot: [0.1, 0.8], left_leg: [0, 0], right_leg: [0, 0]}
    action: right
    at_least: 0.95
  - name: at_rest
    within: {x: [-0.3, 0.3], y: [-0.03, 0.03], x_dot: [-0.03, 0.03], y_dot: [-0.03, 0.03],
             angle: [-0.1, 0.1], angle_dot: [-0.03, 0.03], left_leg: [1, 1], right_leg: [1, 1]}
    action: nothing
    at_least: 0.95
  - {name: landed, at: {left_leg: 1, right_leg: 1}, action: nothing, at_least: 0.95}
  - {name: brake_high, at: {y: 0.9, y_dot: -1}, action: main, at_least: 0.95}
  - {name: brake_midway, at: {y: 0.5, y_dot: -0.75}, action: main, at_least: 0.95}
  - {name: brake_low, at: {y: [0.2, 0.1], y_dot: -0.5}, action: main, at_least: 0.95}
  - {name: tilted_right, at: {y: [1, 0.5], angle: -0.25}, action: left, at_least: 0.95}
  - {name: tilted_left, at: {y: [1, 0.5], angle: 0.25}, action: right, at_least: 0.95}
  - {name: right_of_pad, at: {x: 0.3, y: 1.3, y_dot: 0.1}, action: left, at_least: 0.95}
  - {name: left_of_pad, at: {x: -0.3, y: 1.3, y_dot: -0.1}, action: right, at_least: 0.95}
stop: {env_steps: 200_000}
