"""From a PyMC model to a compiled likelihood. The only code that knows PyTensor graphs."""
