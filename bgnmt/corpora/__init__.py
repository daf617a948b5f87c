"""Parallel corpora: downloading them, reading their formats, and choosing their pairs."""
