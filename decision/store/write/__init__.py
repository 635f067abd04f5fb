"""Writes, each of which keeps the hourly counts in step."""
