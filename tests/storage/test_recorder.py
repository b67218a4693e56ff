from gymnasium.spaces import Discrete

from rllib_ntk import Rule
from rllib_ntk.storage.folder import RunFolder
from rllib_ntk.storage.recorder import Recorder
from tests.short_training import Training
from tests.tiny_envs import Plane


def test_a_row_counts_the_steps_with_a_conflict_and_those_that_the_guard_acted_on(tmp_path):
    rules = [Rule(when="x > 0", action=action, at_least=0.9) for action in (0, 1)]
    training = Training(lambda: Plane(actions=Discrete(3)), rules).run(1)
    recorder, east = Recorder(RunFolder(tmp_path), training.problem), training.batch.observations[:, 0] > 0
    recorder.begin(training.figures[0])
    row = recorder.add(training.batch, training.figures[1], 0.1)
    recorder.close()
    assert row["conflicts"] == recorder.progress.conflicts == east.sum() > 0
    assert row["guard_rate"] == recorder.progress.guard_rate == east.mean()
