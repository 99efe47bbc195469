"""From a PyMC model to a likelihood. The only code that knows PyTensor graphs."""
