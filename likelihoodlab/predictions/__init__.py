"""Predictions at new rows of covariates, with their uncertainty."""
