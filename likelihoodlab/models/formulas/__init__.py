"""Parameters that follow formulas, with any random effects."""
