import pytest
from helpers import (
    ENDLESS,
    start_ranks,
    wait_until_training,
)


@pytest.fixture
def endless(data):
    """Starts ranks that train until something happens. None outlives the test."""
    started = []

    def start_endless(count, data=data, run="run", **more):
        started.extend(start_ranks(count, "--data", data, "--run", run, *ENDLESS, **more))
        wait_until_training(run)
        return started[-count:]

    yield start_endless
    for process in started:
        process.kill()
