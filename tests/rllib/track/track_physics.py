def moved(x, action, noise):
    return min(2.0, max(-2.0, x + (0.2 if action else -0.2) + noise))


def is_ahead(observation, action, reward, terminated, info):
    return observation[0] > 0.5
