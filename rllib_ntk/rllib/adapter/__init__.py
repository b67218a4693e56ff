"""Our guard and projection inside RLlib's own algorithms. `constrain` puts three parts into a config.

A connector reads each raw observation, and notes what fires and what is illegal. The module guards its logits by
those notes, and hands them on, so that they come back to it in training. The learner restores the points.
"""

from rllib_ntk.rllib.adapter.config import constrain

__all__ = ["constrain"]
