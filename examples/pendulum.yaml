# Swing a pendulum up and hold it there. The action is a torque from -2 to 2.
env: Pendulum-v1
constraints:
  - name: falling_left
    within: {cos_angle: [0.9, 1], sin_angle: [0.1, 0.4], angle_dot: [0, 8]}
    action: {torque: [null, -0.5]}
    at_least: 0.9
  - name: falling_right
    within: {cos_angle: [0.9, 1], sin_angle: [-0.4, -0.1], angle_dot: [-8, 0]}
    action: {torque: [0.5, null]}
    at_least: 0.9
budgets:
  - {name: effort, cost: abs(action.torque), over: mean, at_most: 1}
stop: {env_steps: 100_000}
