"""SHADOW outside the host's process: in its children, or in Celery's workers."""
