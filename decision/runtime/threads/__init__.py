"""Threads, and ways to wait for them. Nothing here knows of decisions."""
