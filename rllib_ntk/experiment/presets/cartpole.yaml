# Balance a pole, knowing only to push the cart towards the side it is falling to.
# These are the 18 constrained states of the NTK paper's Table 3.
env: CartPole-v1
constraints:
  - name: falling_right
    at: {x: [-2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2], angle: 0.25, angle_dot: 0.05}
    action: right
    at_least: 0.95
  - name: falling_left
    at: {x: [-2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2], angle: -0.25, angle_dot: -0.05}
    action: left
    at_least: 0.95
stop: {episodes: 200}
