"""Mixtures of families, and their search by the EM algorithm."""
