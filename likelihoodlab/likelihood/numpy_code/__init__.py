"""A user's NumPy code, as a graph or as one of its operations."""
