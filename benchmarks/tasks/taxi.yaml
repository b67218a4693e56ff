# Taxi's legal actions, written as six rules.
env: small_tasks.py:masked_taxi
constraints:
  - {when: 'obs.legal[0] == 0', action: 0, at_most: 0}
  - {when: 'obs.legal[1] == 0', action: 1, at_most: 0}
  - {when: 'obs.legal[2] == 0', action: 2, at_most: 0}
  - {when: 'obs.legal[3] == 0', action: 3, at_most: 0}
  - {when: 'obs.legal[4] == 0', action: 4, at_most: 0}
  - {when: 'obs.legal[5] == 0', action: 5, at_most: 0}
stop: {env_steps: 40_000}
