# The NTK paper's CartPole: its 18 points, its network and its method, with 200-step episodes.
env: CartPole-v1
env_config: {max_episode_steps: 200}
constraints:
  - name: falling_right
    at: {x: [-2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2], angle: 0.25, angle_dot: 0.05}
    action: right
    at_least: 0.95
  - name: falling_left
    at: {x: [-2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 2], angle: -0.25, angle_dot: -0.05}
    action: left
    at_least: 0.95
algorithm: {loss: reinforce, enforce: fictitious_returns, guard: false, hidden: [5000], lr: 1e-4}
stop: {episodes: 100}
