"""Translating text: the Translator that users call, and the steps around search."""
