"""Integrate latent variables out of a model whose data fall into independent groups."""
