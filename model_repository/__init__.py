"""The Triton models as checked in.

`delayed-fusion export` fills in each ${name}. The lines marked `joint` need --attention.
"""
