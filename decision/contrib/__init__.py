"""Glue for web frameworks and task queues."""
