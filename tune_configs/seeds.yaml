# One experiment on five seeds: how much of a result is luck?
experiment: cartpole
seeds: [0, 1, 2, 3, 4]
