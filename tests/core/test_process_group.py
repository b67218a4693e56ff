import pytest

from rllib_ntk.core.process_group import ProcessGroup


@pytest.mark.parametrize("size", [1, 2, 3, 8])
def test_the_shards_cover_every_row_once_and_in_order(size):
    for count in range(20):
        rows = list(range(count))
        assert [row for rank in range(size) for row in rows[ProcessGroup(rank, size).shard(count)]] == rows
