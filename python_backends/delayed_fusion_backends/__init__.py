"""The Triton Python models, and what keeps one client from harming another.

A model's module unpacks tensors, calls the rest and packs tensors. Only those, `tensors`, `calls`
and `metrics` need Triton.
"""
