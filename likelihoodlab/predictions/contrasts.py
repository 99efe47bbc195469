"""`contrasts`: differences, ratios and weighted sums along one dim of a result."""

from collections.abc import Mapping, Sequence
from copy import copy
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
from likelihoodlab.estimation.functions import Computed, Stacked
from likelihoodlab.estimation.results import Result
from likelihoodlab.inputs import as_numbers
from likelihoodlab.predictions.predict import AnyResult
from likelihoodlab.solvers import Space
from likelihoodlab.uncertainty.resampling.refits import Replicates

_MOST_PAIRS = 2000
# From this many rows, it pays to work out each sum by itself.
_MANY_ROWS = 2000


def contrasts(
    result: AnyResult,
    dim: str,
    weights: Any = None,
    *,
    reference: Any = None,
    ratio: bool | str = False,
) -> AnyResult:
    """The same result with comparisons along one dim as its quantities, such as of marginal means.

    By default they are the differences of all pairs, in the order 1 - 2, 1 - 3, 2 - 3. They run
    over the dim `contrast`, or over `<dim>_contrast` if they compare earlier contrasts.
    `coefficient_table` tests a difference against 0 and a ratio against 1, and with
    `simultaneous=True` it allows for their number.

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
    ratio : bool or "odds"
        Divide instead of subtracting. The weights are then powers. "odds" divides the odds of
        probabilities.

    Returns
    -------
    Fit, Bootstrap or Jackknife
        With `<name>_difference`, `<name>_ratio` or `<name>_odds_ratio`, and for weights
        `<name>_contrast`.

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
    compared = _Ratio if ratio else _Contrast
    if isinstance(ratio, str):
        check_choice("ratio", ratio, ["odds"])
        kind, compared = "odds_ratio", _OddsRatio
    made = {f"{name}_{kind}": compared(fit, name, dim, matrix) for name in names}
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
        self.arguments, self.width = source.arguments, source.width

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
    def _apart(self) -> list["WeightedSums"]:
        """Each sum over just its own entries, if these are many and can be had apart."""
        is_used = self._weights != 0
        if len(self._source.shape) > 1 or len(is_used) == 1 or is_used.shape[1] < _MANY_ROWS:
            return []
        sums = []
        for weights, own in zip(self._weights, is_used, strict=True):
            if (part := self._source.taking(np.flatnonzero(own))) is None:
                return []
            sums.append(WeightedSums(part, 0, weights[None, own], {}))
        return sums

    def one_each(self, values: Mapping[str, Array], index: Array) -> Array:
        if self._apart:
            return Stacked(self._apart, self.limits).one_each(values, index)
        return super().one_each(values, index)

    @cached_property
    def latent_factor(self) -> Array | None:
        if (factor := self._source.latent_factor) is None:
            return None
        return (
            self._summed(factor.T.reshape(-1, *self._source.shape)).reshape(factor.shape[1], -1).T
        )


class _Named(Computed):
    """One of a fit's quantities."""

    def __init__(self, fit: Fit, name: str) -> None:
        self.arguments, self.shape = (name,), fit.layout.shapes[name]
        self.axes = {dim: pd.Index(labels) for dim, labels in fit.layout.axes(name).items()}
        self._own = fit.quantities.derived.get(name, Computed())
        self.limits = self._own.limits
        self.link: Space | None = None

    def __call__(self, values: Mapping[str, Array], count: int) -> Array:
        found = values[self.arguments[0]]
        return found if self.link is None else self.link.coordinates(found[..., None])[..., 0]

    @property
    def latent_factor(self) -> Array | None:
        return self._own.latent_factor


class _Contrast(WeightedSums):
    null_value = 0.0

    def __init__(self, fit: Fit, name: str, dim: str, weights: pd.DataFrame) -> None:
        source = _Named(fit, name)
        # A contrast of contrasts keeps the dim of the first.
        is_taken = "contrast" in source.axes.keys() - {dim}
        axes = {f"{dim}_contrast" if is_taken else "contrast": weights.index}
        super().__init__(source, list(source.axes).index(dim), weights.to_numpy(), axes)

    def straightened(self) -> Computed:
        """Two means are equal just where their logs or their logits are."""
        is_pair = (np.count_nonzero(self._weights, axis=1) == 2) & (self._weights.sum(axis=1) == 0)
        lower, upper = map(np.ravel, self._source.limits)
        if self.null_value or not is_pair.all() or lower.size + upper.size > 2:
            return self
        other, source = copy(self), cast(_Named, copy(self._source))
        other._source, source.link = source, Space(1.0 * lower, 1.0 * upper, np.zeros(1, bool))
        return other

    @np.errstate(all="ignore")
    def one_each(self, values: Mapping[str, Array], index: Array) -> Array:
        weights, terms = self._own_terms(values, index)
        return np.sum(weights * terms, axis=1, where=weights != 0)

    def _own_terms(self, values: Mapping[str, Array], index: Array) -> tuple[Array, Array]:
        """The weights of each point's one contrast, and what they weight."""
        at = list(np.unravel_index(index, self.shape))
        contrast = at.pop(self._axis)
        by_level = np.moveaxis(self._source(values, len(index)), self._axis + 1, -1)
        return self._weights[contrast], by_level[np.arange(len(index)), *at]


class _Ratio(_Contrast):
    """Products of powers. They can be negative unless the model keeps every factor above zero."""

    null_value = 1.0

    def __init__(self, fit: Fit, name: str, dim: str, weights: pd.DataFrame) -> None:
        super().__init__(fit, name, dim, weights)
        own = fit.select([name])
        self._estimate, self._is_whole = own.values[:1], bool(np.all(self._weights % 1 == 0))
        if np.any(own.values < 0) and not self._is_whole:
            raise ModelError(
                f"`ratio=True` takes the `weights` as powers, which must be whole numbers because "
                f"{name!r} has values below zero."
            )
        if np.all(own.limits[:, 0] >= 0) or not self._is_whole:
            self.limits = 0.0, np.inf

    @np.errstate(all="ignore")
    def __call__(self, values: Mapping[str, Array], count: int) -> Array:
        factors = self._source(values, count)
        if not (self._is_whole and np.any(factors < 0)):
            return np.exp(self._summed(np.log(factors)))
        signs = (-1.0) ** self._summed(1.0 * (factors < 0))
        return signs * np.exp(self._summed(np.log(np.abs(factors))))

    @np.errstate(all="ignore")
    def one_each(self, values: Mapping[str, Array], index: Array) -> Array:
        powers, factors = self._own_terms(values, index)
        return np.prod(factors**powers, axis=1)

    @cached_property
    def latent_factor(self) -> Array | None:
        if (factor := self._source.latent_factor) is None:
            return None
        shape = (-1, *self._source.shape)
        ratios = self({self.arguments[0]: self._estimate.reshape(shape)}, 1)
        relative = self._summed((factor.T / self._estimate).reshape(shape))
        return (relative * ratios).reshape(factor.shape[1], -1).T


class _OddsRatio(_Contrast):
    """The exponential of a contrast of logits."""

    null_value, limits = 1.0, (0.0, np.inf)

    def __init__(self, fit: Fit, name: str, dim: str, weights: pd.DataFrame) -> None:
        super().__init__(fit, name, dim, weights)
        own = fit.select([name])
        self._estimate, is_unlimited = own.values[:1], np.isinf(own.limits).all()
        is_share = np.all(own.limits == [0, 1]) or (
            is_unlimited and not np.any(abs(own.values - 0.5) > 0.5)
        )
        if not is_share:
            raise ModelError(
                f'`ratio="odds"` needs probabilities, and {name!r} is not one. For a binomial '
                'model, average its probability, as in `marginal_means(fit, "g", probability="p")`.'
            )
        cast(_Named, self._source).link = Space(np.zeros(1), np.ones(1), np.zeros(1, bool))

    @np.errstate(all="ignore")
    def __call__(self, values: Mapping[str, Array], count: int) -> Array:
        return np.exp(super().__call__(values, count))

    @np.errstate(all="ignore")
    def one_each(self, values: Mapping[str, Array], index: Array) -> Array:
        return np.exp(super().one_each(values, index))

    @cached_property
    def latent_factor(self) -> Array | None:
        if (factor := self._source.latent_factor) is None:
            return None
        shape, p = (-1, *self._source.shape), self._estimate
        ratios = self({self.arguments[0]: p.reshape(shape)}, 1)
        relative = self._summed((factor.T / (p * (1 - p))).reshape(shape))
        return (relative * ratios).reshape(factor.shape[1], -1).T
