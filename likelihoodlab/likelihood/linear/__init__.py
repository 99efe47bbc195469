"""The marginal likelihood of models whose normal effects enter one linear predictor, in NumPy."""
