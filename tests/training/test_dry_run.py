from pathlib import Path

from helpers import (
    bgnmt,
    refusal,
)


def test_a_dry_run_writes_nothing(train):
    out = bgnmt(*train, "--dry-run").stdout
    assert all(label in out for label in ("Data:", "Run: run, new", "Updates: 20 ", "Disk:"))
    assert "6 rows for 8 ranks" in bgnmt(*train, "--dry-run", "--ranks", 8).stderr
    assert "--ranks has no effect without --dry-run" in refusal(*train, "--ranks", 8)
    assert not list(Path().iterdir())
