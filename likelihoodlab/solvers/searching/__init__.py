"""The search for the global maximum of one problem."""
