"""Tests that say what kind of maximum an optimiser has reached, or why there is none."""
