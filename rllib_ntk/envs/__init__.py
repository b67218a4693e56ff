"""Making any user's environment, and the shipped ones, which importing this package registers."""

from gymnasium import register

register("rllib_ntk/HighwayPilot-v0", "rllib_ntk.envs.highway.pilot:HighwayPilot")
register("rllib_ntk/Bridges-v0", "rllib_ntk.envs.bridges:Bridges", max_episode_steps=200)
register("rllib_ntk/Navigation-v0", "rllib_ntk.envs.navigation:Navigation", max_episode_steps=100)
register("rllib_ntk/RandomMDP-v0", "rllib_ntk.envs.random_mdp:RandomMDP")
