"""Values and derivatives of a graph in NumPy, with nothing compiled."""
