"""The `delayed-fusion` command. Each subcommand is one module."""
