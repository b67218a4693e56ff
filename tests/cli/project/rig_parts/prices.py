def price(clock):
    return float(clock == 1)


def is_dear(observation):
    return observation[0] > 0.5
