# Step sizes and schedules for the multipliers. At 40,000 and 80,000 steps, the worse half of the trials stop.
experiment: experiments/random_mdp.yaml
set: {algorithm.dual.half_life: 20}
seeds: [0, 1]
search:
  algorithm.dual.step: [0.03, 0.3, 3]
  algorithm.dual.schedule: [constant, inverse_sqrt, exponential]
scheduler: {kind: asha, env_steps: 40_000}
