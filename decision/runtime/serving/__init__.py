"""The way of a call through SHADOW or ACTIVE."""
