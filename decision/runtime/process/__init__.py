"""Starts and stops a layer's threads in each process."""
