# The NTK paper's LunarLander: its 11 points (as in `lunar-lander`), its network and its method.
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
algorithm: {loss: reinforce, enforce: fictitious_returns, guard: false, hidden: [5000], lr: 1e-4}
stop: {episodes: 500}
