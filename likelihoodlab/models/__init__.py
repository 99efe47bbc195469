"""Model objects: one small class for each family."""
