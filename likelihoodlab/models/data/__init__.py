"""The observations and covariates of a model object."""
