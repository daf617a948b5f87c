"""The run folder: its record, checkpoints, lock and metrics."""
