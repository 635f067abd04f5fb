"""Questions, requests, settings and the pipeline: pure code, no I/O."""
