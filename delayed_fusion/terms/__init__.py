"""The words that a request favours: its hotwords, and the rare words of its context."""
