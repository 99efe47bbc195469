"""What every model object does, and what a family has to supply."""

import math
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size, convert_dims, shape_from_dims
from pymc.pytensorf import convert_observed_data

from likelihoodlab import tolerances as tol
from likelihoodlab.arguments import Seed, check_count, resolve_seed
from likelihoodlab.arrays import Array
from likelihoodlab.errors import ModelError
from likelihoodlab.execution import check_memory
from likelihoodlab.likelihood.reading.corrections import corrected_densities
from likelihoodlab.models.data.data_input import read_observations
from likelihoodlab.models.likelihoods.building import build_model
from likelihoodlab.models.ranges import REAL, Range
from likelihoodlab.models.sample import Sample
from likelihoodlab.solvers import Diagnosis

Values = dict[str, Any]


class Irregular(NamedTuple):
    """A closed-form estimate that may not be an ordinary maximum."""

    value: Array
    diagnosis: Array | Diagnosis
    # A value that is as good, where the estimate is infinite or rounding may put it out of bounds.
    finite_x: Array | None = None
    # The ends of a flat interval.
    ends: tuple[Array, Array] | None = None


class Shape(NamedTuple):
    """A shape parameter, and the range of estimates within which a search finds nothing more.

    That holds when just the parameters in `estimated` are free, and the family's `check_starts`
    lead to the same maximum. benchmarks/single_maxima.py checks it against the full search.
    """

    name: str
    least: float
    greatest: float
    estimated: tuple[str, ...]


def parameter(allowed: Range = REAL) -> Any:
    """Declare a parameter of a family. It is estimated unless the user gives it."""
    return field(default=None, metadata={"range": allowed})


@dataclass_transform(eq_default=False, frozen_default=True)
class Family:
    """The base of all model objects. docs/architecture.md shows how to add a family.

    A parameter that is given is fixed, as a number or one number for each row. One that is left
    out is estimated, and so is one with a formula such as `"y ~ age + sex"`. Text with no `~` names
    a column of the data. With every parameter given, the object is a distribution. Inside a PyMC
    model, they may be that model's variables.

    Examples
    --------
    >>> import likelihoodlab as ll
    >>> round(float(ll.Exponential(lam=2.0).sf(1.0)), 4)
    0.1353
    """

    support: ClassVar[Range] = REAL
    # Whether theory rules out a second maximum for uncensored data.
    has_one_maximum: ClassVar[bool] = False
    # Whether it is made of components whose labels can be swapped.
    has_components: ClassVar[bool] = False
    # Whether a regular maximum to which all of its own starts lead needs no wider search.
    needs_few_starts: ClassVar[bool] = False
    # For a distribution over categories: their labels, in the order of the codes 0, 1, 2 and so on.
    levels: ClassVar[tuple[Any, ...]] = ()
    # Whether each row is a vector.
    is_multivariate: ClassVar[bool] = False
    # The parameter that is the mean, if one is.
    mean_parameter: ClassVar[str | None] = None
    # The parameter that sets how heavy the tails are, and so which moments exist.
    tail_parameter: ClassVar[str | None] = None
    # Parameters that are never estimated, even in a study of the others.
    always_given: ClassVar[tuple[str, ...]] = ()
    # The parameter in which the density has a corner, if any.
    corner: ClassVar[str | None] = None
    # The parameter that narrows the density to a point, and the way in which it does: -1 or 1.
    narrowing: ClassVar[tuple[str, int] | None] = None
    shape: ClassVar[Shape | None] = None
    # The parameter whose formula leaves a single maximum, as in a generalised linear model.
    concave_predictor: ClassVar[str | None] = None
    # The same, if that holds only while the other parameters are fixed.
    concave_given_others: ClassVar[str | None] = None
    # The other families that it holds, by name, with any values that give each. None if unknown.
    special_cases: ClassVar[Mapping[str, Values] | None] = {}

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False, repr=False)(cls)

    def __post_init__(self) -> None:
        for name, value in self.stated.items():
            object.__setattr__(self, name, self.ranges[name].check(name, value))

    def __repr__(self) -> str:
        def shown(value: Any) -> str:
            if isinstance(value, str | pt.TensorVariable):
                return repr(value)
            return "[...]" if np.ndim(value) else f"{value:.6g}"

        return f"{self.name}({', '.join(f'{k}={shown(v)}' for k, v in self.stated.items())})"

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def kind(self) -> Any:
        """Equal for two objects whose densities differ only in the values of parameters."""
        return type(self), tuple(self.ranges)

    @property
    def ranges(self) -> dict[str, Range]:
        return {f.name: f.metadata["range"] for f in fields(self) if f.metadata}  # type: ignore[arg-type]

    @property
    def stated(self) -> Values:
        """The values and formulas that the user wrote."""
        values = {name: getattr(self, name) for name in self.ranges}
        return {name: value for name, value in values.items() if value is not None}

    @property
    def given(self) -> Values:
        return {name: value for name, value in self.stated.items() if not isinstance(value, str)}

    @property
    def formulas(self) -> dict[str, str]:
        return {name: value for name, value in self.stated.items() if isinstance(value, str)}

    @property
    def coords(self) -> dict[str, list[str]]:
        """The labels along the dims of any vectors of coefficients."""
        return {}

    @property
    def by_row(self) -> "Family":
        """The same distribution, with plain values in the place of any formulas."""
        return self

    def for_response(self, data: Any) -> tuple["Family", Any]:
        """The model and the data, with any categories as codes and their labels in the model."""
        return self, data

    def with_latent_variables(self) -> Self:
        """The same with any random effects, which it adds to the enclosing PyMC model."""
        return self

    @property
    def free(self) -> list[str]:
        return [name for name in self.ranges if name not in self.given]

    def at(self, **values: Any) -> Self:
        """A copy with these values, unchecked. They may be arrays, tensors, or None for free."""
        other = copy(self)
        other.__dict__.update(values)
        return other

    def mapped(self, function: Callable[[Any], Any]) -> "Family":
        """A copy with the function applied to each parameter that is an array."""
        arrays = {
            name: v for name, v in self.given.items() if np.ndim(v) > self.ranges[name].is_vector
        }
        return self.at(
            **{
                name: np.stack([*map(function, v)]) if self.ranges[name].is_vector else function(v)
                for name, v in arrays.items()
            }
        )

    def reduced_to(self, other: "Family") -> Values | None:
        """Values of its parameters that give the other model, as far as they are known.

        None means that the other is known not to be a special case.
        """

        def agrees(model: Family, values: Values, if_free: bool) -> bool:
            given = model.given
            return all(
                np.array_equal(given[k], v) if k in given else if_free for k, v in values.items()
            )

        other = getattr(other, "inner", other)
        if self.special_cases is None or other.special_cases is None:
            return {}
        if self.kind == other.kind:
            rest = {name: value for name, value in other.given.items() if name not in self.given}
            return rest if agrees(other, self.given, False) else None
        shared = {name: value for name, value in self.given.items() if name in other.ranges}
        if not agrees(other, shared, False):
            return None
        forms = [
            k
            for k, values in other.special_cases.items()
            if values and agrees(other, values, False)
        ]
        for form in (other.name, *forms):
            if form in self.special_cases and agrees(self, self.special_cases[form], True):
                return dict(self.special_cases[form])
        return {} if self.name in (other.name, *forms) else None

    # A family supplies the next three.

    def dist(self) -> Any:
        """The PyMC distribution."""
        raise NotImplementedError

    def scipy(self) -> tuple[Any, ...]:
        """The SciPy distribution, followed by its arguments."""
        raise NotImplementedError

    def start(self, sample: Sample) -> Values:
        """A rough estimate of each parameter."""
        raise NotImplementedError

    # A family may override these.

    def starts(self, sample: Sample) -> list[Values]:
        return [self.start(sample)]

    def check_starts(self, sample: Sample) -> list[Values]:
        """For a family with a `shape`: starts that would lead to a second maximum."""
        return []

    def search_starts(self, sample: Sample) -> list[Values]:
        """Further starts for the full search, in basins that its scattered starts seldom hit."""
        return []

    def closed_form(self, sample: Sample) -> Values | None:
        """The exact estimates from complete data, with NaN where the formula fails."""
        return None

    def exact(self, sample: Sample, below: float, above: float) -> Values:
        """Exact limits, as a pair for each parameter that has them, with these tail areas."""
        return {}

    def from_moments(self, sample: Sample) -> Values | None:
        """The method of moments when no parameter is given, unclipped."""
        return None

    def sufficient(self, sample: Sample) -> Values | None:
        """Statistics that are sufficient, together with the number of rows."""
        return None

    def limits(self) -> tuple[Any, Any]:
        """The least and greatest possible observation, given the fixed parameters."""
        return -np.inf, np.inf

    def prepare(self, y: Array) -> Array:
        return y

    @property
    def has_concave_predictor(self) -> bool:
        """Whether two maxima would have to differ in a parameter that follows no formula."""
        is_smooth = not any(self.ranges[name].whole for name in self.free)
        return is_smooth and bool(self.concave_predictor or self.concave_given_others)

    @property
    def has_mass_at_zero(self) -> bool:
        """Whether a continuous distribution gives zero a probability of its own."""
        return False

    @property
    def notes(self) -> list[str]:
        """What a reader of its estimates has to know."""
        return []

    @property
    def has_sampler(self) -> bool:
        return True

    @property
    def tail_index(self) -> Any:
        """The order from which moments are infinite, or None if that is not known."""
        return np.inf

    @property
    def weighted_parts(self) -> list[tuple[Any, "Family"]]:
        """Distributions with one peak that make up this one, each with its share."""
        return [(1.0, self)]

    @property
    def collapsing(self) -> dict[str, int]:
        """Free parameters that always make the likelihood unbounded, and the way that they go."""
        return {}

    @property
    def collapsing_with_tails(self) -> dict[str, int]:
        """Those that do so only as the tails grow very heavy, on rows that are fitted exactly."""
        return {}

    @property
    def has_finite_information(self) -> Any:
        """Whether large-sample theory holds at these values, or None if only the density tells."""
        return True

    def relabellings(self) -> Iterator[Callable[[Mapping[str, Array]], Values]]:
        """Maps of the free parameters that leave the density unchanged."""
        return iter(())

    @property
    def place(self) -> Any:
        """A number by which components are ordered: by location, and then from narrow to wide."""
        centre = self.mean() if self.support.whole or self.support.circular else self.quantile(0.5)
        return centre + tol.AS_TYPED * (self.quantile(0.75) - self.quantile(0.25))

    def disorder(self, values: Mapping[str, Array]) -> Array:
        """How far each of a batch of values is from carrying the conventional labels."""
        return np.array(0)

    @corrected_densities()
    def graph_logp(self, value: Any) -> Any:
        return pm.logp(self.dist(), value, warn_rvs=False)

    @corrected_densities()
    def graph_logcdf(self, value: Any) -> Any:
        return pm.logcdf(self.dist(), value, warn_rvs=False)

    def graph_logsf(self, value: Any) -> Any:
        return pt.log1mexp(self.graph_logcdf(value))

    def evaluate(self, method: str, *first: Any, **options: Any) -> Any:
        """Call one of SciPy's methods at this object's parameters."""
        self.require_given()
        family, *arguments = self.scipy()
        method = method.replace("pdf", "pmf") if self.support.whole else method
        with np.errstate(all="ignore"):
            return getattr(family, method)(*first, *arguments, **options)

    def require_given(self) -> None:
        if self.free:
            raise ModelError(
                f"{self!r} is not a distribution until {self.free} are given. Give them, or use "
                "the `distribution` of a fit."
            )

    # What users call.

    def pdf(self, x: Any) -> Any:
        """The density, or for counts the probability."""
        return np.exp(self.logpdf(x))

    def logpdf(self, x: Any) -> Any:
        return self.evaluate("logpdf", x)

    def cdf(self, x: Any) -> Any:
        return self.evaluate("cdf", x)

    def sf(self, x: Any) -> Any:
        """The probability of a value above `x`."""
        return self.evaluate("sf", x)

    def quantile(self, p: Any) -> Any:
        if np.any((np.asarray(p) < 0) | (np.asarray(p) > 1)):
            raise ModelError(f"`p` must lie between 0 and 1, such as 0.9 for 90%, not {p!r}.")
        return self.evaluate("ppf", p)

    def return_level(self, period: Any) -> Any:
        """The value that one observation in `period` exceeds, on average."""
        if np.any(np.asarray(period) <= 1):
            raise ModelError(f"`period` must be more than 1 observation, not {period!r}.")
        return self.evaluate("isf", 1 / np.asarray(period, float))

    def mean(self) -> Any:
        if self.mean_parameter is None or self.free:
            return self.evaluate("mean")
        given = self.given
        return 1.0 * np.broadcast_arrays(given[self.mean_parameter], *given.values())[0]

    def variance(self) -> Any:
        return self.evaluate("var")

    def simulate(self, n: int | tuple[int, ...], *, random_seed: Seed = None) -> Array:
        """Independent draws: `n` of them, or an array of that shape."""
        shape = n if isinstance(n, tuple) else (n,)
        for length in shape:
            check_count("n", length, 1)
        check_memory(f"`n={n}`", 24.0 * math.prod(map(int, shape)))
        rng = np.random.default_rng(resolve_seed(random_seed))
        return self.inside_support(self.evaluate("rvs", size=n, random_state=rng))

    def inside_support(self, y: Array) -> Array:
        """A draw can round to an end at which the density is not finite."""
        if self.support.closed or self.support.whole:
            return y
        return np.clip(y, self.support.lower + tol.TINY, np.nextafter(self.support.upper, 0))

    def sufficient_statistics(self, data: Any, *, counts: Any = None) -> dict[str, float]:
        """The few numbers that hold all that complete data say about the parameters."""
        observed = read_observations(self, data, counts=counts)
        alike = observed.is_complete and not observed.by_row
        found = self.sufficient(observed.sample) if alike else None
        if found is None:
            raise ModelError(
                f"No sufficient statistics are listed for {self!r} with such data. They are for "
                "complete rows that are alike, in families such as `Normal` and `Gamma`."
            )
        return {k: float(v.item()) for k, v in {"n": observed.sample.size, **found}.items()}

    def variable(self, name: str, *, observed: Any = None, dims: Any = None, **options: Any) -> Any:
        """Add this distribution to the enclosing PyMC model, as `pm.Normal(name, ...)` would.

        Its parameters may be that model's variables. `dist()` gives the form that `pm.Censored`
        and `pm.Mixture` take.
        """
        self.require_given()
        model, dims = pm.modelcontext(None), convert_dims(dims)
        shape = options.pop("shape", None)
        if observed is not None:
            observed = convert_observed_data(observed)
            shape = tuple(observed.shape)
        elif dims is not None:
            shape = shape_from_dims(dims, model)
        rv = self.dist() if shape is None else change_dist_size(self.dist(), shape)
        return model.register_rv(rv, name, observed=observed, dims=dims, **options)

    def to_pymc(
        self,
        data: Any,
        *,
        covariates: Any = None,
        counts: Any = None,
        truncation: Any = None,
        nan_policy: str = "raise",
    ) -> pm.Model:
        """The same likelihood as a `pm.Model` with flat priors, and start values from the data."""
        # A regression is itself a family, so its module has to be imported after this one.
        from likelihoodlab.models.data.covariates import with_covariates
        from likelihoodlab.models.data.responses import from_table

        if self.is_multivariate:
            raise ModelError(
                "`to_pymc` takes univariate models. Write this one with `pm.MvNormal`."
            )
        model, data, covariates, _ = from_table(self, data, covariates, nan_policy)
        model, data = model.for_response(data)
        model, designs, _ = with_covariates(model, data, covariates, None, nan_policy, counts)
        options = {"counts": counts, "truncation": truncation, "nan_policy": nan_policy}
        observed = read_observations(model, data, designs=designs, **options)
        if counts is not None and getattr(model, "effects", None):
            raise ModelError(
                "`counts` does not apply to a model with random effects. Repeat the rows."
            )
        observed = observed.expanded()
        with np.errstate(all="ignore"):
            starts = observed.bind(model).starts(observed.sample)
        start = {name: np.squeeze(starts[0][name]) for name in model.free} if starts else {}
        usable = {k: v for k, v in start.items() if model.ranges[k].holds(v).all()}
        return build_model(model, observed, usable)


def unless_given(given: Any, estimate: Any) -> Any:
    return estimate if given is None else given
