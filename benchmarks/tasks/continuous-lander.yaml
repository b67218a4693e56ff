env: LunarLanderContinuous-v3
stop: {env_steps: 300_000}
