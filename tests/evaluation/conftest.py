import pytest
from sample_systems import write_systems


@pytest.fixture(autouse=True)
def files(in_scratch_folder):
    write_systems()
