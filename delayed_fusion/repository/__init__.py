"""An exported model repository: what it holds, how old ones are read, and loading its models."""
