"""Decoding: search, scoring, and the Translator that users call."""
