# Population-based training finds a schedule for the multipliers' gains: every 20,000 steps, the worst of
# four trials goes on from the best, with its gains a little changed.
experiment: experiments/random_mdp.yaml
samples: 4
search:
  algorithm.dual.step: {log_uniform: [0.01, 3]}
  algorithm.dual.proportional: {uniform: [0, 4]}
scheduler: {kind: pbt, env_steps: 20_000}
