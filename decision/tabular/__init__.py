"""Users' CSV and JSON Lines files."""
