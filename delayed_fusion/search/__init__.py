"""The searches. Each kind of model has a folder, behind the protocols of `protocol.py`."""
