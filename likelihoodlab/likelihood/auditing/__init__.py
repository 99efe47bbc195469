"""The check of each fit against the user's own model."""
