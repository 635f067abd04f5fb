"""The shadow comparison dashboard."""
