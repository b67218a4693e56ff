experiment: cartpole
set: {stop.env_steps: 512}
seeds: [3]
search:
  algorithm.lr: {log_uniform: [1e-4, 1e-2]}
  algorithm.hidden: [[32], [48]]
  algorithm.clip: {choice: [0.1, 0.2, 0.3]}
  algorithm.gamma: {uniform: [0.9, 0.99]}
samples: 2
