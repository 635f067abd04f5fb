"""`decision doctor`."""
