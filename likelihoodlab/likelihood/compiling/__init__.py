"""From a `ModelGraph` to compiled kernels for a batch of points and data sets."""
