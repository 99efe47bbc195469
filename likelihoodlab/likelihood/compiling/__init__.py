"""From a `ModelGraph` to kernels for a batch of points and data sets, in NumPy or in JAX."""
