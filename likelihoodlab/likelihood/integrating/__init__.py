"""Integrate latent variables out of a model, to give its marginal likelihood."""
