"""`contrasts`: differences, ratios and weighted sums along one dim of a result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import Any, cast

import numpy as np
import pandas as pd

from likelihoodlab.arguments import check_choice
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.estimation.checks import require
from likelihoodlab.estimation.fit_result import Fit
from likelihoodlab.estimation.functions import Computed
from likelihoodlab.estimation.results import Result
from likelihoodlab.inputs import as_numbers
from likelihoodlab.predictions.predict import AnyResult
from likelihoodlab.uncertainty.resampling.refits import Replicates

_MOST_PAIRS = 2000


def contrasts(
    result: AnyResult, dim: str, weights: Any = None, *, reference: Any = None, ratio: bool = False
) -> AnyResult:
    """The same result with comparisons along one dim as its quantities, such as of marginal means.

    By default they are the differences of all pairs, in the order 1 - 2, 1 - 3, 2 - 3. They run
    over the dim `contrast`. `coefficient_table` tests a difference against 0 and a ratio against 1,
    and with `simultaneous=True` it allows for their number.

    Parameters
    ----------
    result : Fit, Bootstrap or Jackknife
        Of a fit. Each of its quantities that has the dim is compared along it.
    dim : str
    weights : matrix, DataFrame or dict, optional
        A row for each contrast, with a weight for each level. A DataFrame has the levels as its
        columns, and a dict maps the name of each contrast to its weights.
    reference : optional
        The level with which each of the others is compared.
    ratio : bool
        Divide instead of subtracting. The weights are then powers.

    Returns
    -------
    Fit, Bootstrap or Jackknife
        With `<name>_difference`, `<name>_ratio`, or for weights `<name>_contrast`.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Poisson(mu="~ site"), [1, 3, 4, 8], covariates={"site": list("aabb")})
    >>> ratios = ll.contrasts(ll.marginal_means(fit, "site"), "site", reference="a", ratio=True)
    >>> round(float(ratios.estimate["mean_ratio"].sel(contrast="b / a")), 6)
    3.0
    """
    require(result, Result, "`contrasts`")
    given: Any = result
    require(fit := given.point, Fit, "`contrasts`")
    axes = {name: fit.layout.axes(name) for name in fit.layout.shapes}
    check_choice("dim", dim, list(dict.fromkeys(own for some in axes.values() for own in some)))
    names = [name for name in axes if dim in axes[name]]
    matrix = _weights(axes[names[0]][dim].tolist(), weights, reference, "/" if ratio else "-")
    kind = "ratio" if ratio else "difference" if weights is None else "contrast"
    made = {f"{name}_{kind}": _Contrast(fit, name, dim, matrix, bool(ratio)) for name in names}
    if taken := [name for name in made if name in fit.quantities.known]:
        raise ModelError(
            f"{taken[0]!r} is already a name in this result. Start from the means again."
        )
    quantities = fit.quantities.adding(made, fit.typical_x).select(list(made))
    about = {f"{k}_{kind}": v for k, v in fit.layout.descriptions.items() if k in names}
    layout = replace(quantities.layout, descriptions={**fit.layout.descriptions, **about})
    fit = replace(fit, quantities=replace(quantities, layout=layout))
    return cast(AnyResult, replace(given, source=fit) if isinstance(given, Replicates) else fit)


def _weights(levels: list[Any], weights: Any, reference: Any, sign: str) -> pd.DataFrame:
    """Over (contrast, level)."""
    if weights is not None:
        if reference is not None:
            raise ModelError(
                "`weights` and `reference` both say what to compare. Give one of them."
            )
        return _given_weights(levels, weights)
    pairs: Sequence[tuple[int, int]] = list(combinations(range(min(len(levels), _MOST_PAIRS)), 2))
    if reference is not None:
        check_choice("reference", reference, levels)
        base = levels.index(reference)
        pairs = [(k, base) for k in range(len(levels)) if k != base]
    if not 0 < len(pairs) <= _MOST_PAIRS:
        raise ModelError(
            f"`dim` has {len(levels)} levels, which give no pair or more than "
            f"{_MOST_PAIRS}. Choose "
            "other levels, or give a `reference`."
        )
    rows = np.subtract(*np.eye(len(levels))[np.transpose(pairs)])
    return pd.DataFrame(rows, [f"{levels[a]} {sign} {levels[b]}" for a, b in pairs])


def _given_weights(levels: list[Any], weights: Any) -> pd.DataFrame:
    if isinstance(weights, Mapping):
        rows = {
            k: _given_weights(levels, pd.Series(v) if isinstance(v, Mapping) else v)
            for k, v in weights.items()
        }
        return pd.concat(rows).droplevel(1) if rows else _given_weights(levels, [])
    if isinstance(weights, pd.Series):
        weights = weights.to_frame().T.reset_index(drop=True)
    names = None
    if isinstance(weights, pd.DataFrame):
        for level in weights.columns:
            check_choice("weights", level, levels)
        weights, names = weights.reindex(columns=levels, fill_value=0.0), weights.index
    matrix = np.atleast_2d(as_numbers(weights, "weights"))
    if matrix.ndim != 2 or matrix.shape[1] != len(levels) or not np.isfinite(matrix).all():
        raise ModelError(
            f"`weights` has the shape {matrix.shape}, or is not finite. Give a row for each "
            f"contrast, with a number for each of the levels {levels}."
        )
    return pd.DataFrame(matrix, names)


class WeightedSums(Computed):
    """Sums along one axis of a quantity, whose place the `axes` of the sums take.

    `weights` are over (sum, entry of that axis), and the sums are in the order of those axes.
    """

    def __init__(
        self, source: Computed, axis: int, weights: Array, axes: Mapping[str, pd.Index]
    ) -> None:
        self._source, self._axis, self._weights = source, axis, weights
        own, lengths = list(source.axes.items()), tuple(map(len, axes.values()))
        self.axes = dict([*own[:axis], *axes.items(), *own[axis + 1 :]])
        self.shape = (*source.shape[:axis], *lengths, *source.shape[axis + 1 :])
        self.arguments = source.arguments

    def _summed(self, values: Array) -> Array:
        """An entry that is undefined or infinite spoils only the sums that use it."""
        last, is_used = np.moveaxis(values, self._axis + 1, -1), self._weights != 0
        found = np.where(np.isfinite(last), last, 0.0) @ self._weights.T
        for k in np.flatnonzero(~np.isfinite(last).all(axis=tuple(range(last.ndim - 1)))):
            spoilt = ~np.isfinite(last[..., [k]]) & is_used[:, k]
            found += np.where(spoilt, last[..., [k]] * self._weights[:, k], 0.0)
        return np.moveaxis(found, -1, self._axis + 1).reshape(len(values), *self.shape)

    @np.errstate(all="ignore")
    def __call__(self, values: Mapping[str, Array], count: int) -> Array:
        return self._summed(self._source(values, count))

    @cached_property
    def latent_factor(self) -> Array | None:
        if (factor := self._source.latent_factor) is None:
            return None
        return (
            self._summed(factor.T.reshape(-1, *self._source.shape)).reshape(factor.shape[1], -1).T
        )


class _Named(Computed):
    """One of a fit's quantities, or its logarithm."""

    def __init__(self, fit: Fit, name: str, is_log: bool) -> None:
        self.arguments, self.shape = (name,), fit.layout.shapes[name]
        self.axes = {dim: pd.Index(labels) for dim, labels in fit.layout.axes(name).items()}
        self._function: Callable[[Array], Array] = np.log if is_log else np.asarray
        self._own = fit.quantities.derived.get(name, Computed())
        self._scale = fit.select([name]).values[:1].T if is_log else 1.0

    def __call__(self, values: Mapping[str, Array], count: int) -> Array:
        return self._function(values[self.arguments[0]])

    @property
    def latent_factor(self) -> Array | None:
        return None if self._own.latent_factor is None else self._own.latent_factor / self._scale


class _Contrast(WeightedSums):
    def __init__(
        self, fit: Fit, name: str, dim: str, weights: pd.DataFrame, is_ratio: bool
    ) -> None:
        source = _Named(fit, name, is_ratio)
        if is_ratio and np.any(fit.select([name]).values < 0):
            raise ModelError(f"`ratio=True` needs values above zero, unlike those of {name!r}.")
        axis = list(source.axes).index(dim)
        super().__init__(source, axis, weights.to_numpy(), {"contrast": weights.index})
        self._is_ratio, self.null_value = is_ratio, float(is_ratio)
        if is_ratio:
            self.limits = 0.0, np.inf
            self._estimate = self(
                {name: fit.select([name]).values[:1].reshape(1, *source.shape)}, 1
            )

    @np.errstate(all="ignore")
    def __call__(self, values: Mapping[str, Array], count: int) -> Array:
        found = super().__call__(values, count)
        return np.exp(found) if self._is_ratio else found

    @cached_property
    def latent_factor(self) -> Array | None:
        factor = super().latent_factor
        return (
            factor * self._estimate.reshape(-1, 1)
            if self._is_ratio and factor is not None
            else factor
        )
