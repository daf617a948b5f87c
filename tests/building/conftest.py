import pytest
from helpers import (
    sample_corpus,
)


@pytest.fixture
def texts():
    train, dev, test = (
        sample_corpus(s, n, s) for s, n in [("train", 150), ("dev", 4), ("test", 4)]
    )
    return ["--train", *train, "--valid", *dev, "--test", *test, "--out", "out"]
