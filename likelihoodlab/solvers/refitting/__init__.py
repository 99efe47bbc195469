"""Solve a batch of problems for which good starting points are known."""
