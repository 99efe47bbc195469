"""What a fit maximises, and so which inferences it permits."""

from dataclasses import dataclass

from likelihoodlab.arrays import Array


@dataclass(frozen=True, eq=False)
class Criterion:
    """By default the log-likelihood itself, which permits them all."""

    # With sampling weights it is a pseudo-likelihood. Its maximum is an estimate, but its height
    # and its curvature are no measures of uncertainty, and it cannot be simulated.
    is_weighted: bool = False
    # For REML, the coordinates of the fixed effects. Its height can be compared only between
    # models that have the same ones, so it gives them no profile and no likelihood-ratio test.
    fixed_effects: Array | None = None
    # A penalty differs between models, so heights can be compared only within one. That allows
    # profiles and their tests, with the cut-offs of chi-squared.
    is_penalised: bool = False

    @property
    def is_restricted(self) -> bool:
        return self.fixed_effects is not None

    @property
    def is_log_density(self) -> bool:
        """Whether it is the logarithm of the density of the data."""
        return not (self.is_weighted or self.is_restricted or self.is_penalised)
