"""Facts that a model's graph proves: its dependence, its linearity and its edges."""
