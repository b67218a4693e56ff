# Cross a gridworld. The short way is over an unsafe bridge, to be taken about once in 100 episodes.
# The exact optimum has a discounted return of -15.99, and a multiplier of 15.23.
env: rllib_ntk/Bridges-v0
budgets:
  - name: unsafe_bridge
    cost: info.cost
    over: discounted
    gamma: 0.99
    at_most: 0.01
algorithm:
  entropy: 0.07           # only the goal pays, and the optimum mixes two paths: both must stay explored
  hidden: [64]            # enough for 225 cells, at a third of the time
  judge_episodes: 100_000 # episodes are cheap, and the more there are, the closer to the limit training aims
stop: {env_steps: 1_500_000}
