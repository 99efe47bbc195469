"""The multivariate normal distribution, and the table of rows that it is fitted to."""

from collections.abc import Mapping, Sequence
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
from likelihoodlab.models.data.covariates import as_frame, require_columns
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
        return self.at(columns=list(columns), **given)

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
        own = self if (columns := self._columns) is None else self.for_columns(columns)
        mu, cov = np.asarray(own.mu), np.asarray(own.cov)
        if method == "logpdf":
            [root] = inverse_factors(cov[None])
            squares = np.sum(((self._in_own_order(first[0]) - mu) @ root.T) ** 2, axis=-1)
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
    def _columns(self) -> list[Any] | None:
        """Those that it was fitted to, or else those that label its given values."""
        labelled = (v for v in self.given.values() if isinstance(v, pd.Series | pd.DataFrame))
        return vars(self).get("columns") or next((list(v.index) for v in labelled), None)

    def _in_own_order(self, x: Any) -> Array:
        """Points with an entry for each column along their last axis."""
        if self._columns is not None and isinstance(x, pd.Series | pd.DataFrame | Mapping):
            table = read_table(
                x.to_frame().T if isinstance(x, pd.Series) else x, "raise", self._columns, "x"
            )
            return table.to_numpy()[0] if isinstance(x, pd.Series) else table.to_numpy()
        points = np.atleast_1d(np.asarray(x, float))
        _require_width(points.shape[-1], len(self.mu), "x")
        return points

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


def _require_width(width: int, wanted: int, argument: str) -> None:
    if width != wanted:
        raise DataError(
            f"`{argument}` has {width} columns, but the model has {wanted}. Give just those, in "
            "the model's order or under its names."
        )


def read_table(
    data: Any, nan_policy: str, columns: Sequence[Any] | None = None, argument: str = "data"
) -> pd.DataFrame:
    """The complete rows as numbers. Any `columns` are those that a fit needs.

    Columns with names are matched by name, and those with only positions must all be there.
    """
    if isinstance(data, xr.DataArray) and data.ndim == 2:
        data = data.to_pandas()
    if isinstance(data, np.ndarray | list | tuple) and np.ndim(data) == 2:
        if columns is not None:
            _require_width(np.shape(data)[1], len(columns), argument)
        data = pd.DataFrame(data, columns=columns)
    if isinstance(data, np.ndarray | list | tuple | pd.Series):
        raise DataError(
            f"`{argument}` must be a DataFrame or a matrix, with a row for each observation. For "
            "one column, use `ll.Normal()`."
        )
    frame = as_frame(data, argument)
    if columns is not None and list(frame.columns) == list(range(frame.shape[1])):
        _require_width(frame.shape[1], len(columns), argument)
    require_columns(columns or (), frame.columns, argument)
    numbers = {k: as_column(frame[k], f"{argument}[{k!r}]") for k in columns or frame.columns}
    remedy = "Drop those rows." if columns else 'Pass `nan_policy="omit"` to leave those rows out.'
    for name, column in numbers.items():
        own = f"{argument}[{name!r}]"
        refuse(np.isinf(column), column, own, "infinite", "Remove those rows.")
        refuse(np.isnan(column) & (nan_policy == "raise"), column, own, "missing", remedy)
    return pd.DataFrame(numbers, frame.index).dropna()
