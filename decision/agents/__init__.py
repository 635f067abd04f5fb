"""Ready scenarios and tools for agent backends."""
