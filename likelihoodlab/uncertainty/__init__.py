"""Errors, intervals, resampling and tests."""
