import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from rllib_ntk.policy.threads import threads_for


def counts():
    numpys = [pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"]]
    return {torch.get_num_threads(), *numpys}


@pytest.mark.parametrize(("width", "inside"), [(10, 1), (1000, 2)])
def test_only_a_small_network_is_held_to_one_thread_and_only_meanwhile(width, inside):
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with threadpool_limits(2, "blas"):
            with pytest.raises(KeyError), threads_for(torch.nn.Linear(width, width)):
                assert counts() == {inside}
                raise KeyError
            assert counts() == {2}
    finally:
        torch.set_num_threads(before)
