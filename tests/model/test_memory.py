import platform

import pytest
from helpers import shell

PROGRAM = """
import resource, numpy
from bgnmt.model.memory import reuse_freed_memory
reuse_freed_memory()
numpy.ones(2**24)
before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
numpy.ones(2**24)
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_a_second_large_array_costs_no_page_faults():
    assert int(shell("python", "-c", PROGRAM)[0]) < 10
