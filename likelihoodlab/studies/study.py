"""The result of a Monte Carlo study."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from likelihoodlab.estimation.messages import listing
from likelihoodlab.estimation.printing import Documented, Noted

_COLUMNS = [
    "truth",
    "bias",
    "variance",
    "mse",
    "relative_efficiency",
    "relative_to",
    "cramer_rao",
    "efficiency",
]


@dataclass(frozen=True, eq=False, repr=False)
class Study(Documented):
    """Sampling distributions, and how each estimator and interval performed. See `monte_carlo`.

    Attributes
    ----------
    samples : xarray.Dataset
        `estimate` and `status` over (estimator, n, draw), and `limits` for each `interval`.
    statistics : xarray.Dataset
        Over (estimator, n): `truth`, `bias`, `variance`, `mse`, `median_error`, `cramer_rao`,
        `efficiency` (that bound over the variance) and `relative_efficiency` (the MSE of the
        estimator `relative_to` over this one's, so that above 1 is better), with their
        `..._mc_error`. `mse_decay` is the power of n with which the MSE falls: -1 is usual, and 0
        is inconsistent. A variance that does not exist is `inf`, and such a bias is NaN.
    coverage : xarray.Dataset
        Over (estimator, interval, n): `coverage`, the shares with the `truth_below` or
        `truth_above` the interval, `median_width`, and the share that is `undefined`.
    statuses : xarray.Dataset
        `count` over (estimator, n, status).

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> study = ll.monte_carlo(ll.Cauchy(0, 1), n=20, estimators=ll.estimators.Mean())
    >>> study.statistics["variance"].item()
    inf
    """

    samples: xr.Dataset
    statistics: xr.Dataset
    coverage: xr.Dataset
    statuses: xr.Dataset

    @property
    def frame(self) -> pd.DataFrame:
        """`statistics` as a table."""
        frame = self.statistics.to_dataframe(["estimator", "n"])
        return Noted.of(
            frame[[*_COLUMNS, *frame.columns.difference(_COLUMNS, sort=False)]], self._notes
        )

    @property
    def _notes(self) -> list[str]:
        notes = [
            f"{self.samples.sizes['draw']} simulated samples of each size. Relative efficiency is "
            "the other estimator's MSE over this one's, so above 1 is better. Efficiency is the "
            "Cramer-Rao bound over the variance."
        ]
        names = self.statistics["estimator"].values
        if (wild := np.isinf(self.statistics["variance"].values).any(axis=1)).any():
            notes.append(
                f"No finite variance: {listing(names[wild].tolist())}. Compare `median_error`."
            )
        if (aimless := np.isnan(self.statistics["truth"].values).any(axis=1)).any():
            subjects = listing(names[aimless].tolist())
            notes.append(f"No true value is known for {subjects}. Give one with `targets=`.")
        counts = self.statuses["count"].sum("n").to_pandas()
        for name, row in counts[
            counts.drop(columns=["ok", "local"], errors="ignore").any(axis=1)
        ].iterrows():
            notes.append(f"{name}: {', '.join(f'{n} {status}' for status, n in row.items() if n)}.")
        return notes

    def _tables(self) -> list[Noted]:
        tables = [Noted.of(self.frame[_COLUMNS], self._notes)]
        if self.coverage.sizes["interval"]:
            frame = self.coverage.to_dataframe(["estimator", "interval", "n"]).dropna(
                subset="coverage"
            )
            tables.append(
                Noted.of(frame, [f"Coverage of {self.coverage.attrs['ci_prob']:.1%} intervals."])
            )
        return tables

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self._tables()))

    def _repr_html_(self) -> str:
        return "".join(table._repr_html_() for table in self._tables())
