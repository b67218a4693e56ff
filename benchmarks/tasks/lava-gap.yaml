env: lava_gap.py:LavaGap
constraints:
  - {name: lava, when: obs.lava_ahead == 1, action: forward, at_most: 0}
stop: {env_steps: 80_000}
