"""Local optimisers: from a starting point to the nearest maximum."""
