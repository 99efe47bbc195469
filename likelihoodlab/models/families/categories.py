"""Distributions over categories, with or without an order. A fit works with their codes 0, 1, 2."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pytensor.tensor as pt

from likelihoodlab.arrays import Array
from likelihoodlab.errors import DataError, ModelError
from likelihoodlab.models.custom_dist import custom_dist
from likelihoodlab.models.data.observations import Intervals
from likelihoodlab.models.data.responses import codes_like, column_of
from likelihoodlab.models.family import Family, Values
from likelihoodlab.models.formulas.links import Link
from likelihoodlab.models.ranges import Range
from likelihoodlab.models.sample import Sample

_MOST_LEVELS = 100


class _Categories(Family):
    """A fit sets its `labels`. A subclass gives the probability of each category."""

    has_one_maximum = True

    @property
    def _size_given(self) -> int:
        """The number of categories that its given values imply, or zero."""
        raise NotImplementedError

    @property
    def _probabilities(self) -> list[Any]:
        raise NotImplementedError

    def _check_order(self, column: pd.Series) -> None:
        """Refuse a response whose order is not known, if that matters."""

    @property
    def levels(self) -> tuple[Any, ...]:  # type: ignore[override]
        return vars(self).get("labels") or tuple(range(self._size_given))

    @property
    def support(self) -> Range:  # type: ignore[override]
        return Range(0, len(self.levels) - 1, closed=True, whole=True)

    @property
    def kind(self) -> Any:
        return type(self), tuple(map(str, self.levels))

    def for_response(self, data: Any) -> tuple[Family, Any]:
        if isinstance(data, Intervals) or np.ndim(data) != 1:
            raise DataError(f"`data` must be one column of categories for {self.name}.")
        column = column_of(data)
        self._check_order(column)
        try:
            factor = pd.Categorical(column).remove_unused_categories()
        except TypeError as error:
            raise DataError(f"`data` cannot be read as categories: {error}.") from None
        if not 2 <= len(labels := factor.categories) <= _MOST_LEVELS:
            raise DataError(
                f"`data` has {len(labels)} categories, and {self.name} takes 2 to {_MOST_LEVELS}. "
                "Check that it is the right column."
            )
        if self._size_given not in (0, len(labels)):
            raise ModelError(
                f"{self!r} is for {self._size_given} categories, but `data` has {len(labels)}."
            )
        return self.at(labels=tuple(labels.tolist())), codes_like(data, factor)

    def dist(self) -> Any:
        return custom_dist(self)

    def _shares(self, sample: Sample, added: float = 0.5) -> Array:
        """Each category's share of the sample, over (sample, category, 1)."""
        counts = np.stack(
            [sample.of(sample.y == k).total + added for k in range(len(self.levels))], 1
        )
        return np.asarray(counts / counts.sum(axis=1, keepdims=True))

    @np.errstate(all="ignore")
    def evaluate(self, method: str, *first: Any, **options: Any) -> Any:
        self.require_given()
        if method == "probabilities":
            return np.stack(np.broadcast_arrays(*self._probabilities))
        each = list(enumerate(self._probabilities))
        if method in ("mean", "var"):
            mean = sum(k * p for k, p in each)
            return mean if method == "mean" else sum((k - mean) ** 2 * p for k, p in each)
        if method in ("rvs", "ppf", "isf"):
            level = (
                options["random_state"].random(options["size"])
                if method == "rvs"
                else np.asarray(first[0])
            )
            cuts = np.cumsum(np.broadcast_arrays(*(p for _, p in each[:-1])), axis=0)
            return 1.0 * sum(cut < (1 - level if method == "isf" else level) for cut in cuts)
        holds = {"pdf": np.equal, "cdf": np.less_equal}.get(method[-3:], np.greater)
        found = np.minimum(sum(p * holds(k, first[0]) for k, p in each), 1.0)
        return np.log(found) if method.startswith("log") else found


class Ordinal(_Categories):
    """Ordered categories, by the proportional-odds model, as in PyMC's `OrderedLogistic`.

    The probability of category k or a lower one is `expit(cutpoints[k] - eta)`. The cutpoints take
    the place of an intercept in the formula for `eta`. A `Formula` with the link "probit" or
    "cloglog" puts that link's inverse in the place of `expit`. The response is numbers or an
    ordered `pandas.Categorical`.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> ll.fit(ll.Ordinal(), [1, 2, 2, 3]).estimate["cutpoints"].values.round(3).tolist()
    [-1.099, 1.099]
    """

    eta: Any = 0.0
    cutpoints: Any = None
    concave_predictor = "eta"

    def __post_init__(self) -> None:
        super().__post_init__()
        # The formula gives way to its values, but its link has to stay.
        vars(self)["_link"] = getattr(self.eta, "link", None) or "logit"

    @property
    def link(self) -> str:
        return str(vars(self)["_link"])

    @property
    def kind(self) -> Any:
        return super().kind, self.link

    @property
    def notes(self) -> list[str]:
        return [f"The cumulative probabilities have the {self.link} link."] * (self.link != "logit")

    @property
    def ranges(self) -> dict[str, Range]:
        return {"eta": Range(is_relative=True), "cutpoints": Range(dim="cutpoint", ordered=True)}

    @property
    def _size_given(self) -> int:
        if self.cutpoints is None or isinstance(self.cutpoints, str):
            return 0
        is_graph = isinstance(self.cutpoints, pt.TensorVariable)
        return 1 + (self.cutpoints.type.shape[0] or 0 if is_graph else len(self.cutpoints))

    def for_response(self, data: Any) -> tuple[Family, Any]:
        model, codes = super().for_response(data)
        return model.at(eta=0.0) if self.eta is None else model, codes

    @property
    def coords(self) -> dict[str, list[str]]:
        return {"cutpoint": [f"{a} to {b}" for a, b in pairwise(self.levels)]}

    def _check_order(self, column: pd.Series) -> None:
        is_factor = isinstance(column.dtype, pd.CategoricalDtype)
        values = column.cat.categories if is_factor else column
        if values.dtype.kind not in "biuf" and not (is_factor and column.cat.ordered):
            raise DataError(
                "`data` holds text with no order, and Ordinal needs one. Give it as "
                '`pd.Categorical(data, ["low", "medium", "high"], ordered=True)`.'
            )

    @property
    def _probabilities(self) -> list[Any]:
        """Each is a product of two tail areas, which keeps the digits of a small one."""
        if self.link != "logit":
            ends = [-np.inf, *(cut - self.eta for cut in self.cutpoints), np.inf]
            return [
                np.where(low > 0, *self._differences(self._tails(low), self._tails(high)))
                for low, high in pairwise(ends)
            ]
        odds = [np.exp(self.eta - cut) for cut in self.cutpoints]
        below, above = [1 / (1 + one) for one in odds], [1 / (1 + 1 / one) for one in odds]
        widths = [-np.expm1(low - high) for low, high in pairwise(self.cutpoints)]
        inner = [above[k] * below[k + 1] * width for k, width in enumerate(widths)]
        return [below[0], *inner, above[-1]]

    def _tails(self, z: Any) -> tuple[Any, Any]:
        """The areas below and above, each with its own digits."""
        link, xp = Link(self.link), pt if isinstance(z, pt.TensorVariable) else np
        return link.inverse(z), link.inverse(-z) if self.link == "probit" else xp.exp(-xp.exp(z))

    @staticmethod
    def _differences(low: tuple[Any, Any], high: tuple[Any, Any]) -> tuple[Any, Any]:
        """The probability between two cuts, from the upper tail and from the lower."""
        return low[1] - high[1], high[0] - low[0]

    def graph_logp(self, value: Any) -> Any:
        last, cuts = len(self.levels) - 1, pt.stack(list(self.cutpoints)).ravel()
        high, low = cuts[pt.clip(value, 0, last - 1)], cuts[pt.clip(value - 1, 0, last - 1)]
        is_inner = (value > 0) & (value < last)
        if self.link != "logit":
            of_low, of_high = self._tails(low - self.eta), self._tails(high - self.eta)
            inner = pt.switch(low > self.eta, *self._differences(of_low, of_high))
            return pt.log(pt.switch(is_inner, inner, pt.switch(value > 0, of_low[1], of_high[0])))
        return (
            pt.switch(value < last, -pt.softplus(self.eta - high), 0.0)
            + pt.switch(value > 0, -pt.softplus(low - self.eta), 0.0)
            + pt.switch(is_inner, pt.log1mexp(pt.switch(is_inner, low - high, -1.0)), 0.0)
        )

    def start(self, sample: Sample) -> Values:
        return {
            "eta": 0.0,
            "cutpoints": Link(self.link)(np.cumsum(self._shares(sample), axis=1)[:, :-1]),
        }


class Categorical(_Categories):
    """Categories with no order, with the probabilities `p`.

    A formula gives the multinomial logit: each category but the first has its own coefficients, for
    its log odds against the first.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> ll.fit(ll.Categorical(), ["a", "b", "b", "c"]).estimate["p"].values.round(6).tolist()
    [0.25, 0.5, 0.25]
    """

    p: Any = None
    concave_predictor = "p"

    @property
    def ranges(self) -> dict[str, Range]:
        names = tuple(map(str, self.levels))
        return {"p": Range(0, 1, closed=True, simplex=len(names), dim="level", names=names)}

    @property
    def _size_given(self) -> int:
        if self.p is None or isinstance(self.p, str):
            return 0
        return (
            (self.p.type.shape[0] or 0)
            if isinstance(self.p, pt.TensorVariable)
            else len(np.atleast_1d(self.p))
        )

    @property
    def coords(self) -> dict[str, list[str]]:
        return {"level": list(self.levels)}

    @property
    def _probabilities(self) -> list[Any]:
        return list(self.p)

    def graph_logp(self, value: Any) -> Any:
        return pt.log(sum(pt.switch(pt.eq(value, k), p, 0.0) for k, p in enumerate(self.p)))

    def start(self, sample: Sample) -> Values:
        return {"p": self._shares(sample)}

    def closed_form(self, sample: Sample) -> Values:
        return {"p": self._shares(sample, added=0.0)}
