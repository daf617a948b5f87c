"""Search and scoring, on token ids."""
