"""The objects that a host holds."""
