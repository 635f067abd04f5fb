"""From a call to what a candidate makes of it, and to its record."""
