"""Intervals and p-values that hold exactly, where a family's theory or a linear model has them."""

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.likelihood.theory import Theory
from likelihoodlab.roots import arithmetic_mean, bisect
from likelihoodlab.uncertainty.linear_model import is_linear, is_scale, scale_limits, t_limits
from likelihoodlab.uncertainty.reporting import Method, Uncertainty, named


def _from_theory(fit: Fit, theory: Theory, tails: Array) -> tuple[Array, Array]:
    """The limits over (series, entry, end), and which entries have any."""
    known = theory.exact_limits(*tails)
    limits, is_known = np.full((*fit.values.shape, 2), np.nan), np.zeros(fit.layout.size, bool)
    for name, found in known.items():
        own = np.equal(fit.quantities.variables, name)
        limits[:, own] = found.reshape(len(found), -1, 2)[:, fit.quantities.positions[own]]
        is_known[own] = found.ndim == 2 or ~np.isnan(limits[:, own]).all(axis=(0, 2))
    return limits, is_known


def exact_where_known(fit: Fit, tails: Array) -> tuple[Array, Array]:
    """The limits over (series, entry, end), and which entries have any."""
    limits, is_known = _from_theory(fit, fit.likelihood.theory, tails)
    limits = np.where(tails == 0, np.where(np.isnan(limits), fit.limits, limits), limits)
    limits[~fit.solution.has_maximum] = np.nan
    # A single fit that is not regular, as when it fits every row exactly, needs the profile's care.
    may_be_linear = fit.layout.series.ndim or fit.is_regular_when_identified[0]
    if may_be_linear and not fit.likelihood.theory.exact_limits(*tails):
        for entries, exact in ((is_linear(fit), t_limits), (is_scale(fit), scale_limits)):
            if entries.any():
                limits[:, entries], is_known = exact(fit.only(entries), tails), is_known | entries
    return limits, is_known


def exact_limits(fit: Fit, tails: Array) -> Uncertainty:
    limits, is_known = exact_where_known(fit, tails)
    if not is_known.any():
        raise ModelError(
            f"No exact interval is known for {named(fit.layout, ~is_known[None])} with this model "
            "and data. Leave `method` out for one that is close to exact."
        )
    limits[:, ~is_known] = np.nan
    missing = np.isnan(limits).any(axis=2)
    notes = [f"{named(fit.layout, missing)}: no exact interval is known."] if missing.any() else []
    return Uncertainty.by(Method.EXACT, limits, notes)


@np.errstate(all="ignore")
def p_value_from_theory(fit: Fit, value: float) -> float:
    """The level at which the exact interval of a fit's one entry first leaves a value out.

    It is NaN if the family's theory has no such interval.
    """
    theory = fit.likelihood.theory

    def covers(log_level: Array) -> bool:
        [[(lower, upper)]], _ = _from_theory(fit, theory, np.full(2, np.exp(log_level) / 2))
        return not (value < lower or value > upper)

    if not _from_theory(fit, theory, np.full(2, 0.25))[1][0]:
        return np.nan
    return float(np.exp(bisect(covers, np.log(tol.TINY), 0.0, middle=arithmetic_mean)[1]))
