"""Write a run's weights as a model folder. This is `bgnmt consolidate`."""

from bgnmt.cli.models import consolidate

if __name__ == "__main__":
    consolidate()
