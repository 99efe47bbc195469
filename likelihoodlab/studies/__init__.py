"""Monte Carlo studies of estimators and intervals."""
