# Land a rocket, knowing when to brake, when to straighten up and when to cut the engines.
# These are the 11 constrained states of the NTK paper's Table 4, as printed. In the last two, the
# ±0.1 stands in the table's y_dot column and is kept there, though x_dot may have been meant.
env: LunarLander-v3
constraints:
  - {name: landed, at: {left_leg: 1, right_leg: 1}, action: nothing, at_least: 0.95}
  - {name: brake_high, at: {y: 0.9, y_dot: -1}, action: main, at_least: 0.95}
  - {name: brake_midway, at: {y: 0.5, y_dot: -0.75}, action: main, at_least: 0.95}
  - {name: brake_low, at: {y: [0.2, 0.1], y_dot: -0.5}, action: main, at_least: 0.95}
  - {name: tilted_right, at: {y: [1, 0.5], angle: -0.25}, action: left, at_least: 0.95}
  - {name: tilted_left, at: {y: [1, 0.5], angle: 0.25}, action: right, at_least: 0.95}
  - {name: right_of_pad, at: {x: 0.3, y: 1.3, y_dot: 0.1}, action: left, at_least: 0.95}
  - {name: left_of_pad, at: {x: -0.3, y: 1.3, y_dot: -0.1}, action: right, at_least: 0.95}
stop: {env_steps: 200_000}
