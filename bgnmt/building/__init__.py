"""`build`: from text to a model in stages, with back-translation, a last domain and a student."""
