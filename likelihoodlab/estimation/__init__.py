"""Point estimates, with the user's names and labels on them."""
