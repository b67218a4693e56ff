# Cross a gridworld. The short way is over an unsafe bridge, to be taken about once in 100 episodes.
# The exact optimum has a discounted return of -15.99, and a multiplier of 15.23.
env: rllib_ntk/Bridges-v0
budgets:
  - name: unsafe_bridge
    cost: info.cost
    over: discounted
    gamma: 0.99
    at_most: 0.01
algorithm: {gamma: 0.99}
stop: {env_steps: 500_000}
