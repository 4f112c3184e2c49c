"""Measures and tunes decoding on speech that has references."""
