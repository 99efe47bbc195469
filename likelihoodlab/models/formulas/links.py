"""Links between a parameter and its linear predictor."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import pytensor.tensor as pt
from scipy import special

from likelihoodlab.arguments import check_choice
from likelihoodlab.errors import ModelError
from likelihoodlab.models.ranges import POSITIVE, REAL, Range


class _Form(NamedTuple):
    # The link itself, and its inverse for arrays and for graphs.
    forward: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    of_graph: Callable[[Any], Any]
    # The values that the inverse can give.
    image: Range


def _same(x: Any) -> Any:
    return x


def _reciprocal(x: Any) -> Any:
    return 1 / x


_UNIT = Range(0, 1)
_FORMS = {
    "identity": _Form(_same, _same, _same, REAL),
    "log": _Form(np.log, np.exp, pt.exp, POSITIVE),
    "inverse": _Form(_reciprocal, _reciprocal, _reciprocal, REAL),
    "logit": _Form(special.logit, special.expit, pt.sigmoid, _UNIT),
    "probit": _Form(
        special.ndtri, special.ndtr, lambda eta: 0.5 * pt.erfc(-eta / np.sqrt(2)), _UNIT
    ),
    "cloglog": _Form(
        lambda p: np.log(-np.log1p(-p)),
        lambda eta: -np.expm1(-np.exp(eta)),
        lambda eta: -pt.expm1(-pt.exp(eta)),
        _UNIT,
    ),
}


class Formula(str):
    """A formula with a link of your choice. A plain string gets the one that suits its range.

    A link that can take the parameter out of its range, such as "identity" for a probability,
    constrains the coefficients. The estimate may then have the status "boundary".

    Parameters
    ----------
    formula : str
    link : {"identity", "log", "inverse", "logit", "probit", "cloglog"}, optional

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> fit = ll.fit(ll.Bernoulli(p=ll.Formula("~ 1", link="probit")), [0, 1, 1, 1])
    >>> round(float(fit.estimate["p_coef"][0]), 4)
    0.6745
    """

    link: str | None

    def __new__(cls, formula: str, *, link: str | None = None) -> Self:
        if not (isinstance(formula, str) and "~" in formula):
            raise ModelError(f'`formula` must be text with a ~, as in "y ~ x", not {formula!r}.')
        check_choice("link", "log" if link is None else link, _FORMS)
        made = super().__new__(cls, formula)
        made.link = link
        return made

    def __repr__(self) -> str:
        return f"Formula({str(self)!r}, link={self.link!r})"


class Link(NamedTuple):
    """The parameter is `start + width * inverse(sign * eta)`, where `sign` is that of the width."""

    name: str
    start: float = 0.0
    width: float = 1.0
    # Whether it is the one that the parameter's range would give, and whether it can leave that.
    is_default: bool = True
    can_leave: bool = False

    @classmethod
    def of(cls, parameter: str, formula: str, allowed: Range) -> "Link":
        lower, upper, name = allowed.lower, allowed.upper, getattr(formula, "link", None)
        default = cls("identity")
        if np.isfinite(upper - lower):
            default = cls("logit", lower, upper - lower)
        elif np.isfinite([lower, upper]).any():
            default = cls("log", lower) if np.isfinite(lower) else cls("log", upper, -1.0)
        if name is None or name == default.name:
            return default
        image = _FORMS[name].image
        if allowed.is_relative and image == _UNIT:
            # That link is the family's, between its cutpoints and its probabilities.
            return default
        if (
            allowed.simplex
            or allowed.is_relative
            or (image == _UNIT and default.name != "logit")
            or upper <= image.lower
        ):
            raise ModelError(
                f"`link={name!r}` does not apply to `{parameter}`, which takes {allowed}. "
                "Leave it out."
            )
        if image == _UNIT:
            return default._replace(name=name, is_default=False)
        return cls(name, is_default=False, can_leave=image.lower < lower or image.upper > upper)

    def inverse(self, eta: Any) -> Any:
        form = _FORMS[self.name]
        function = form.of_graph if isinstance(eta, pt.TensorVariable) else form.inverse
        if (self.start, self.width) == (0, 1):
            return function(eta)
        return self.start + self.width * function(eta if self.width > 0 else -eta)

    def __call__(self, value: Any) -> Any:
        return np.sign(self.width) * _FORMS[self.name].forward((value - self.start) / self.width)

    def describing(self, parameter: str) -> str:
        if self.width < 0:
            return f"-log({self.start:g} - {parameter})"
        shifted = f"{parameter} - {self.start:g}" if self.start else parameter
        scaled = shifted if self.width == 1 else f"({shifted}) / {self.width:g}"
        return {"identity": scaled, "inverse": f"1 / {scaled}"}.get(
            self.name, f"{self.name}({scaled})"
        )
