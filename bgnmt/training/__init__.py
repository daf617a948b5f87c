"""Training: the DeepSpeed engine, the loop around it, and the run folder."""
