# The NTK paper's four disks (Table 2), with its network and its method. They show regions, and balance badly.
# Each update constrains the worst of 30 states in each disk. Try algorithm.region_search=max_return too.
env: CartPole-v1
env_config: {max_episode_steps: 200}
constraints:
  - name: disk_1
    within: {x: [0, 0], x_dot: [0, 0], angle: [-0.25, -0.15], angle_dot: [-0.25, -0.15]}
    when: hypot(angle + 0.2, angle_dot + 0.2) <= 0.05
    action: left
    at_least: 0.95
  - name: disk_2
    within: {x: [0, 0], x_dot: [0, 0], angle: [-0.25, -0.15], angle_dot: [0.15, 0.25]}
    when: hypot(angle + 0.2, angle_dot - 0.2) <= 0.05
    action: left
    at_most: 0.05
  - name: disk_3
    within: {x: [0, 0], x_dot: [0, 0], angle: [0.15, 0.25], angle_dot: [-0.25, -0.15]}
    when: hypot(angle - 0.2, angle_dot + 0.2) <= 0.05
    action: left
    at_most: 0.05
  - name: disk_4
    within: {x: [0, 0], x_dot: [0, 0], angle: [0.15, 0.25], angle_dot: [0.15, 0.25]}
    when: hypot(angle - 0.2, angle_dot - 0.2) <= 0.05
    action: left
    at_least: 0.95
algorithm:
  loss: reinforce
  enforce: fictitious_returns
  guard: false
  hidden: [5000]
  lr: 1.0e-4
  region_search: max_deviation
stop: {episodes: 50}
