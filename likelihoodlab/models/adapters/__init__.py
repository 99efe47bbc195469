"""Models and distributions from Bambi, PyMC, SciPy and the user's own code."""
