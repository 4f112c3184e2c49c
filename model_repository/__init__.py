"""The Triton models as checked in.

`delayed-fusion export` fills in each ${name}, and makes one copy of `encoder` for each graph.
"""
