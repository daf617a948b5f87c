"""What `deepspeed` and `srun` start. It takes every option of `bgnmt train`."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])  # the package's parent, not its inside
    from bgnmt.cli.program import run
    from bgnmt.cli.training import train

    run(train)
