"""A small agent backend whose four judgments go through the layer."""
