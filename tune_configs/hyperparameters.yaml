# The learning rate and the widths, on two seeds each. The runs are short, so this ranks speed of learning.
experiment: cartpole
set: {stop.env_steps: 15_000}
seeds: [0, 1]
search:
  algorithm.lr: [0.0003, 0.001, 0.003]
  algorithm.hidden: [[32], [64, 64], [128, 128]]
