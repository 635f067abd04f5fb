"""The layer inside a host process: calls, queues, threads and metrics."""
