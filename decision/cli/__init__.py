"""The `decision` command."""
