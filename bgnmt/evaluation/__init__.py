"""Evaluation: scores, their significance, and the report. Nothing here imports torch."""
