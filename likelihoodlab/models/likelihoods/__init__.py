"""From a model object and its data to a likelihood with its parts."""
