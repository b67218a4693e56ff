import pytest


@pytest.fixture(scope="session")
def ray_session():
    """One private Ray on loopback, shared by all tests that need one."""
    import ray

    from rllib_ntk import start_ray

    start_ray("local")
    yield
    ray.shutdown()
