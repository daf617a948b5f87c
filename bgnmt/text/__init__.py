"""Text: reading and normalising it, its scripts, sentences and slots, and the tokenizers."""
