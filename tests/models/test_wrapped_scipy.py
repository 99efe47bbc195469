"""The ranges, shifts and moments of families that are made of SciPy's distributions."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.stats._distr_params import distcont, distdiscrete

import likelihoodlab as ll
from likelihoodlab.models.adapters.scipy_ranges import scipy_ranges

EXAMPLES = [(name, shapes) for name, shapes in distcont + distdiscrete if isinstance(name, str)]
EXAMPLES = [(name, shapes) for name, shapes in EXAMPLES if not any(map(np.ndim, shapes))]


def test_each_range_holds_scipys_examples_and_only_counts_are_whole():
    whole = set()
    for name, shapes in EXAMPLES:
        ranges = scipy_ranges(getattr(stats, name))
        assert all(r.holds(np.float64(v)) for r, v in zip(ranges.values(), shapes, strict=False)), (
            name
        )
        whole |= {name for allowed in ranges.values() if allowed.whole}
    assert {"binom", "betabinom", "hypergeom", "randint", "erlang", "zipfian"} <= whole
    assert not whole & {"nbinom", "gamma", "poisson"}


def test_a_size_that_scipy_lists_as_whole_may_be_any_positive_number():
    y = stats.nbinom.rvs(0.6, 0.2, size=300, random_state=0)
    fit = ll.fit(ll.family(stats.nbinom, n=(0.1, 5))(p=0.2), y)
    best = optimize.minimize_scalar(
        lambda n: -stats.nbinom.logpmf(y, n, 0.2).sum(), bounds=(0.1, 5)
    )
    assert_allclose(fit.estimate["n"], best.x, atol=1e-4)


class Leaning(stats.rv_continuous):
    """A power law on (0, 1), whose shape is negative and whose check cannot be traced."""

    def _argcheck(self, c):
        return np.vectorize(lambda one: one < 0)(c)

    def _logpdf(self, x, c):
        return np.log(-c) - (c + 1) * np.log(x)

    def _pdf(self, x, c):
        return np.exp(self._logpdf(x, c))


class Dice(stats.rv_discrete):
    def _argcheck(self, sides):
        return (sides >= 1) & (sides == np.floor(sides))

    def _get_support(self, sides):
        return 1, sides

    def _pmf(self, k, sides):
        return 1 / sides + 0 * k


def test_a_subclass_has_the_shapes_that_its_check_allows():
    y = np.random.default_rng(1).power(2.5, 80)
    fit = ll.fit(ll.family(Leaning(a=0, b=1, name="leaning"))(loc=0, scale=1), y, search="local")
    assert_allclose(fit.estimate["c"], 1 / np.log(y).mean(), rtol=1e-5)
    with pytest.warns(ll.FitWarning, match="edge"):
        assert ll.fit(ll.family(Dice(name="dice"))(), [2, 7, 3, 5]).estimate["sides"] == 7


@pytest.mark.slow
@pytest.mark.parametrize(
    "make", [ll.family(stats.binom, n=(4.5, 30)), ll.family(pm.Binomial, n=(5, 30), p=(0, 1))]
)
def test_a_narrowed_whole_shape_stays_whole(make):
    y = np.random.default_rng(2).binomial(14, 0.5, 150)
    best = max(range(y.max(), 31), key=lambda n: stats.binom.logpmf(y, n, y.mean() / n).sum())
    assert_allclose(ll.fit(make(), y).values[0], [best, y.mean() / best], rtol=1e-6)


def test_a_stated_range_can_only_narrow_scipys():
    assert ll.family(stats.geom, p=(0.2, 7))().ranges["p"].upper == 1
    for name, ends in (("p", (2, 3)), ("n", (2.2, 2.8))):
        with pytest.raises(ll.ModelError, match="none lies in"):
            ll.family(stats.binom, **{name: ends})


def test_counts_can_be_shifted():
    y = 4 + np.random.default_rng(3).poisson(1.5, 200)
    fit = ll.fit(ll.family(stats.poisson)(loc=4), y)
    assert_allclose([fit.estimate["mu"], fit.distribution.mean()], [y.mean() - 4, y.mean()], 1e-6)
    best = max(range(5), key=lambda k: stats.poisson.logpmf(y - k, y.mean() - k).sum())
    with pytest.warns(ll.FitWarning, match="edge"):
        fit = ll.fit(ll.family(stats.poisson, loc=(0, 10))(), y)
    assert_allclose(fit.values[0], [y.mean() - best, best], rtol=1e-6)
    with pytest.raises(ll.ModelError, match="whole"):
        ll.family(stats.poisson)(loc=0.5)


@pytest.mark.parametrize(
    ("distribution", "shapes", "expected"),
    [
        (stats.burr12, {"c": 2, "d": 0.4}, [np.inf, np.inf]),
        (stats.fisk, {"c": 2}, [np.pi / 2, np.inf]),
        (stats.invweibull, {"c": 0.7}, [np.inf, np.inf]),
        (stats.mielke, {"k": 2, "s": 0.9}, [np.inf, np.inf]),
        (stats.genextreme, {"c": -1.2}, [np.inf, np.inf]),
        (stats.levy_l, {}, [-np.inf, np.inf]),
        (stats.cauchy, {}, [np.nan, np.nan]),
        (stats.t, {"df": 0.8}, [np.nan, np.nan]),
        (stats.lomax, {"c": np.array([1.5, 3])}, [[2, 0.5], [np.inf, 0.75]]),
        (stats.lognorm, {"s": 8}, [np.exp(32), np.expm1(64) * np.exp(64)]),
        (stats.yulesimon, {"alpha": 0.9}, [np.inf, np.inf]),
    ],
)
def test_a_moment_that_does_not_exist_is_infinite_or_undefined(distribution, shapes, expected):
    standard = {"loc": 0, "scale": 1} if isinstance(distribution, stats.rv_continuous) else {}
    model = ll.family(distribution)(**shapes, **standard)
    assert_allclose([model.mean(), model.variance()], expected)


@pytest.mark.slow
def test_no_light_tail_is_taken_for_a_heavy_one():
    heavy = set()
    for name, shapes in EXAMPLES:
        make = ll.family(getattr(stats, name))
        model = make().at(**dict(zip(make().ranges, (*shapes, 0.0, 1.0), strict=False)))
        if name not in ("studentized_range", "levy_stable") and min(model._tail_powers()) < 2.01:
            heavy.add(name)
    known = "alpha cauchy foldcauchy halfcauchy kappa3 landau levy levy_l lomax skewcauchy"
    assert heavy == {*known.split(), "crystalball", "dpareto_lognorm"}


@pytest.mark.parametrize(
    ("distribution", "names", "whole"),
    [
        (pm.ZeroInflatedPoisson, "psi mu", []),
        (pm.ZeroInflatedNegativeBinomial, "psi mu alpha", []),
        (pm.HurdlePoisson, "psi mu", []),
        (pm.HurdleNegativeBinomial, "psi mu alpha", []),
        (pm.ZeroInflatedBinomial, "psi n p", ["n"]),
        (pm.BetaBinomial, "alpha beta n", ["n"]),
        (pm.DiscreteWeibull, "q beta", []),
    ],
)
def test_the_mean_of_a_component_of_counts_is_no_count(distribution, names, whole):
    model = ll.family(distribution, **dict.fromkeys(names.split(), (0, np.inf)))()
    assert [name for name, allowed in model.ranges.items() if allowed.whole] == whole
