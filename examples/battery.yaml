# Limits that depend on the state, and one that remembers.
env: battery.py:Battery
features: [level, price, load, hour_sin, hour_cos, hour]
actions: [power]
constraints:
  - {name: charge, require: 0 <= level + action.power <= 40}
  - {name: line, require: load + action.power <= 12}
  - {name: ramp, require: abs(action.power - previous(action.power)) <= 5}
  # The guard looks one step ahead. These leave the room that it takes to ramp down in the step after.
  - {name: room_above, require: level + 2 * action.power - 5 <= 39.99}
  - {name: room_below, require: level + 2 * action.power + 5 >= 0.01}
stop: {env_steps: 200_000}
