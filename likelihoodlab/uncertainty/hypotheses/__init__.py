"""Tests of hypotheses and of fit."""
