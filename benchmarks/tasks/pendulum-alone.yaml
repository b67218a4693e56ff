env: Pendulum-v1
stop: {env_steps: 100_000}
