"""Profile likelihood: intervals, curves and their calibration."""
