"""Configuration and code, resolved. It owns no thread, so it is the same after a fork."""
