# Swing a two-link arm above the bar, without spinning its elbow.
env: Acrobot-v1
constraints:
  # Torque in the direction that the elbow is turning adds energy.
  - {name: pump_up, when: 0.5 < angle2_dot < 6, action: positive, at_least: 0.8}
  - {name: pump_down, when: -6 < angle2_dot < -0.5, action: negative, at_least: 0.8}
budgets:
  - {name: spinning, cost: abs(angle2_dot) > 9, at_most: 1}
stop: {env_steps: 100_000}
