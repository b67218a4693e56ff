# The paper's highway experiment: Table 5's four rules, taught by fictitious returns, with no guard.
# They fire too late to keep a car safe, and `headway` can conflict with `too_slow`. See `highway`.
env: rllib_ntk/HighwayPilot-v0
constraints:
  - name: left_edge
    when: y < 0.05 * 12
    action: coast_hard_right
    at_least: 0.95
  - name: right_edge
    when: y > 0.95 * 12  # Table 5 prints <; the text has >
    action: coast_hard_left
    at_least: 0.95
  - name: headway
    when: front_gap < 10
    action: light_brake_straight
    at_least: 0.95
  - name: too_slow
    when: speed < 15
    action: light_throttle_straight
    at_least: 0.95
algorithm:
  loss: reinforce
  enforce: fictitious_returns
  guard: false
  hidden: [5000]
  lr: 1.0e-4
  minibatch: 32
stop: {episodes: 200}
