"""From a `pm.Model` to a `ModelGraph`, with nothing compiled."""
