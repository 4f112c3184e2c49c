"""Scores token sequences with a causal LLM, over a cache shaped like a tree."""
