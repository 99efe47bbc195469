"""The outcome of a test."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array
from likelihoodlab.errors import warn
from likelihoodlab.estimation.printing import Printed, Table
from likelihoodlab.sampling_distributions import chi2_sf, normal_isf

# What a test raises when it cannot be made, as opposed to a fault in our code.
FAILURES = (ArithmeticError, ValueError)
NOT_CHI2 = (
    "The chi-squared distribution does not hold for this null or this fit, so the p-value is only "
    'a rough guide. `lr_test(..., method="bootstrap")` holds, for a model that can be simulated.'
)


@dataclass(frozen=True, repr=False)
class HypothesisTest(Printed):
    """The outcome of a test.

    Attributes
    ----------
    name, note : str
        The test, and anything that qualifies its result.
    statistic, p_value : float
    df : int or None
        The degrees of freedom, where they are defined.
    method : str
        "exact", "asymptotic", "rstar", "adjusted", "bartlett", "change_point", "mid_p", "boundary"
        for a mixture of chi-squared distributions, "hotelling" for few clusters, "satterthwaite"
        for an F test, or "bootstrap" for a p-value that is simulated under the null.
    z : float or None
        For a test of one value, the normal deviate with this p-value. It is positive if the
        estimate is above that value.
    denominator_df : float or None
        For a Wald test that refers `statistic / df` to an F distribution, the second of its degrees
        of freedom.
    mc_error : float
        The Monte Carlo error of the p-value.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Normal(sigma=1), [0.5, 1.5, 1.0, 1.0])
    >>> round(ll.wald_test(fit, {"mu": 0}).statistic, 6)
    4.0
    """

    name: str
    statistic: float
    p_value: float
    df: int | None
    method: str = "asymptotic"
    mc_error: float = 0.0
    note: str = ""
    z: float | None = None
    denominator_df: float | None = None

    @classmethod
    def asymptotic(cls, name: str, statistic: float, df: int, note: str = "") -> "HypothesisTest":
        warn([note] if note else [])
        return cls(name, float(statistic), float(chi2_sf(statistic, df)), df, note=note)

    @classmethod
    def simulated(
        cls,
        name: str,
        statistic: float,
        null: Array,
        df: int | None = None,
        seen: float | None = None,
    ) -> "HypothesisTest":
        """`seen` stands for the statistic in the comparison, if the simulations were cruder."""
        usable = null[~np.isnan(null)]
        seen = statistic if seen is None else seen
        p_value = (
            1 + np.sum(usable >= seen - tol.SAME_HEIGHT * (1 + min(abs(seen), tol.LARGE)))
        ) / (len(usable) + 1)
        note = f"The p-value comes from {len(usable)} data sets simulated under the null."
        if len(usable) < len(null):
            note += f" Another {len(null) - len(usable)} gave no statistic, and were left out."
        if len(usable) < 0.95 * len(null):
            warn([note])
        error = np.sqrt(p_value * (1 - p_value) / max(len(usable), 1))
        return cls(name, float(statistic), float(p_value), df, "bootstrap", float(error), note)

    def signed(self, sign: float) -> "HypothesisTest":
        """With the z of a test of one value, unless it has that already."""
        if self.df != 1 or self.z is not None or np.isnan(sign):
            return self
        is_root = self.method in ("asymptotic", "boundary")
        size = np.sqrt(self.statistic) if is_root else normal_isf(self.p_value / 2)
        return replace(self, z=float(sign * size))

    def table(self) -> Table:
        columns: dict[str, Any] = {"statistic": [self.statistic], "df": [self.df], "z": [self.z]}
        columns |= {"p_value": [self.p_value]}
        columns |= {"mc_error": [self.mc_error]} if self.mc_error else {}
        shown = {name: column for name, column in columns.items() if column != [None]}
        return Table(self.name, [self.method], shown, [self.note])
