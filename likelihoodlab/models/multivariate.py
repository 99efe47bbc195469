"""The multivariate normal distribution, and the table of rows that it is fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from likelihoodlab import tolerances as tol
from likelihoodlab.arrays import Array, Traced, diagonal_of
from likelihoodlab.errors import DataError, ModelError
from likelihoodlab.inputs import as_column, refuse
from likelihoodlab.likelihood.linear.factor import inverse_factors
from likelihoodlab.likelihood.parameters import Block
from likelihoodlab.models.covariates import as_frame, require_columns
from likelihoodlab.models.family import Family, parameter


class MvNormal(Family):
    """The multivariate normal distribution, for a DataFrame or a matrix of rows.

    The mean `mu` and the covariance `cov` are labelled by the columns. The estimate of `cov` has
    divisor n. It can be a component of a `Mixture`, and it takes no formulas.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.MvNormal(), {"a": [1.0, 2.0, 3.0, 6.0], "b": [1.0, 0.0, 4.0, 3.0]})
    >>> round(float(fit.estimate["cov"].sel(column="a", other_column="b")), 6)
    1.75
    """

    mu: Any = parameter()
    cov: Any = parameter()
    is_multivariate = True
    has_one_maximum = True
    narrowing = "cov", -1
    special_cases = None

    def __post_init__(self) -> None:
        if self.formulas:
            raise ModelError("`MvNormal` takes no formulas. Write the regression as a `pm.Model`.")
        for name, value in self.stated.items():
            checked = self.ranges[name].check(
                name, np.asarray(value) if isinstance(value, pd.DataFrame) else value
            )
            if np.ndim(checked) != (2 if name == "cov" else 1):
                raise ModelError(
                    "`mu` must be a vector and `cov` a matrix, with an entry for each column."
                )
            object.__setattr__(
                self, name, value.copy() if isinstance(value, pd.DataFrame) else checked
            )
        if self.cov is not None and not isinstance(self.cov, pt.TensorVariable):
            cov = np.asarray(
                self.cov.reindex(self.cov.columns)
                if isinstance(self.cov, pd.DataFrame)
                else self.cov,
                float,
            )
            is_symmetric = cov.shape == cov.T.shape and np.allclose(cov, cov.T, tol.AS_TYPED, 0)
            if not (is_symmetric and np.linalg.eigvalsh(cov)[0] > 0):
                raise ModelError("`cov` must be symmetric and positive definite. Correct it.")

    def for_columns(self, columns: Sequence[Any]) -> Self:
        """With any given values as arrays in the order of these columns."""
        given = {}
        for name, value in self.given.items():
            if isinstance(value, pd.Series | pd.DataFrame) and set(value.index) == set(columns):
                value = value.loc[columns] if value.ndim == 1 else value.loc[columns, columns]
            elif isinstance(value, pd.Series | pd.DataFrame) or len(value) != len(columns):
                raise ModelError(
                    f"`{name}` must have an entry for each of the columns {list(columns)}."
                )
            given[name] = np.asarray(value, float)
        return self.at(**given)

    def dist(self) -> Any:
        return pm.MvNormal.dist(self.mu, cov=self.cov)

    def graph_logp(self, value: Any) -> Any:
        """PyMC solves for each row in turn, where one matrix product serves them all."""
        size = value.type.shape[1]
        factor = pt.linalg.cholesky(pt.as_tensor(self.cov), on_error="nan")
        whitened = (value - self.mu) @ pt.linalg.solve_triangular(
            factor, np.eye(size), lower=True
        ).T
        constant = pt.sum(pt.log(pt.diagonal(factor))) + size * np.log(2 * np.pi) / 2
        return -pt.sum(whitened**2, axis=1) / 2 - constant

    def evaluate(self, method: str, *first: Any, **options: Any) -> Any:
        self.require_given()
        mu, cov = np.asarray(self.mu), np.asarray(self.cov)
        if method == "logpdf":
            [root] = inverse_factors(cov[None])
            squares = np.sum(((np.asarray(first[0], float) - mu) @ root.T) ** 2, axis=-1)
            return np.log(diagonal_of(root) / np.sqrt(2 * np.pi)).sum() - squares / 2
        if method == "rvs":
            return options["random_state"].multivariate_normal(
                mu, cov, options["size"], method="cholesky"
            )
        if method not in ("mean", "var"):
            raise ModelError(
                "A multivariate distribution has no CDF or quantiles here. Use one column."
            )
        return mu if method == "mean" else cov

    @property
    def place(self) -> Any:
        return self.mu[..., 0]


@dataclass(frozen=True, eq=False)
class Covariance(Block):
    """A positive definite matrix. The coordinates are the lower triangle of its Cholesky factor."""

    @classmethod
    def of(cls, name: str, size: int) -> "Covariance":
        lower = np.where(np.equal(*np.tril_indices(size)), 0.0, -np.inf)
        return cls(name, (size, size), lower, np.full(len(lower), np.inf))

    def value(self, free: Traced, xp: ModuleType) -> Traced:
        positions, is_lower = np.zeros(self.shape, int), np.tri(self.shape[0], dtype=bool)
        positions[is_lower] = np.arange(is_lower.sum())
        factor = xp.where(is_lower, free[..., positions], 0.0)
        return factor @ factor.mT

    def free(self, value: Array) -> Array:
        inverse = inverse_factors(value.reshape(-1, *self.shape)).reshape(value.shape)
        return (value @ inverse.mT)[..., *np.tril_indices(self.shape[0])]

    def limits(self) -> tuple[Array, Array]:
        return np.where(np.eye(self.shape[0]), 0.0, -np.inf), np.full(self.shape, np.inf)


def read_table(data: Any, nan_policy: str, columns: Sequence[Any] | None = None) -> pd.DataFrame:
    """The complete rows as numbers. Any `columns` are those that a fit needs."""
    if isinstance(data, xr.DataArray) and data.ndim == 2:
        data = data.to_pandas()
    if isinstance(data, np.ndarray | list | tuple) and np.ndim(data) == 2:
        is_named = columns is not None and len(columns) == np.shape(data)[1]
        data = pd.DataFrame(data, columns=columns if is_named else None)
    if isinstance(data, np.ndarray | list | tuple | pd.Series):
        raise DataError(
            "`data` must be a DataFrame or a matrix, with a row for each observation. For "
            "one column, use `ll.Normal()`."
        )
    frame = as_frame(data, "data")
    require_columns(columns or (), frame.columns, "data")
    numbers = {k: as_column(frame[k], f"data[{k!r}]") for k in columns or frame.columns}
    for name, column in numbers.items():
        refuse(np.isinf(column), column, f"data[{name!r}]", "infinite", "Remove those rows.")
        remedy = (
            "Drop those rows." if columns else 'Pass `nan_policy="omit"` to leave those rows out.'
        )
        refuse(
            np.isnan(column) & (nan_policy == "raise"), column, f"data[{name!r}]", "missing", remedy
        )
    return pd.DataFrame(numbers, frame.index).dropna()
