"""Small programs that use the layer as a backend would."""
