"""The built-in providers, and what they share."""
