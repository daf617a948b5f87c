"""Text: downloading, reading and cleaning corpora, tokenizers, and the built-in sample."""
