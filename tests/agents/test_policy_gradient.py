import numpy as np

from rllib_ntk import ConstrainedPGConfig


def test_a_rollout_that_tells_no_action_from_another_leaves_what_the_points_taught(tmp_path):
    algo = ConstrainedPGConfig.from_file("cartpole", {"seed": 0}).run(out=tmp_path).build_algo()
    algo.finishes_itself, falling = False, [[0, 0, 0, 0.3]]
    before = algo.policy.probs(falling)
    algo.train()
    assert algo.run.progress.episodes == 0 and before[0, 1] > 0.7
    np.testing.assert_allclose(algo.policy.probs(falling), before, atol=0.03)
    algo.stop()
