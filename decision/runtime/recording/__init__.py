"""Takes records, counts, outcomes and labels to the store."""
