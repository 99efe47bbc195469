import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import likelihoodlab as ll


@pytest.fixture(autouse=True)
def draw_every_figure():
    yield
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()


def words(axes):
    return " ".join(text.get_text() for text in axes[0].figure.findobj(plt.Text))


def test_intervals_are_drawn_where_they_lie_on_the_given_axes(gamma_fit, gamma_boot):
    ax = plt.subplots()[1]
    [drawn] = ll.plot_uncertainty(gamma_fit, gamma_boot, var_names="alpha", ci_prob=0.9, ax=ax)
    assert drawn is ax
    assert_allclose(
        ax.lines[0].get_xdata(), ll.interval(gamma_fit, method="wald", ci_prob=0.9)["alpha"]
    )
    assert all(word in words([ax]) for word in ("90%", "Wald (observed)", "profile", "BCa"))
    with pytest.raises(ll.ModelError, match="2 panels"):
        ll.plot_uncertainty(gamma_fit, ax=ax)


def test_active_style_sets_the_colours(gamma_fit):
    with plt.rc_context({"axes.prop_cycle": plt.cycler(color=["#123456", "#654321"])}):
        colour = ll.plot_profile(gamma_fit)[0].lines[0].get_color()
        assert plt.matplotlib.colors.to_hex(colour) == "#123456"


def test_vector_parameters_get_a_panel_each(logistic):
    boot = ll.bootstrap(logistic[0], draws=200, random_seed=0)
    axes = ll.plot_bootstrap(boot, var_names="beta", method="percentile")
    assert [ax.get_xlabel() for ax in axes] == ["beta[one]", "beta[age]", "beta[dose]"]
    assert "95% percentile interval" in words(axes)
    assert "asymptotic normal" in words(axes)
    joint = ll.plot_profile(logistic[0], boot, var_names=["beta[age]", "odds_ratio"])
    assert "95% Wald ellipse" in words(joint)


@pytest.mark.filterwarnings("ignore::likelihoodlab.FitWarning")
@pytest.mark.parametrize(
    ("model", "data", "status"),
    [
        (ll.Binomial(), [16, 18, 22, 25, 27], "ok"),
        (ll.Binomial(), [12, 17, 22, 27, 33], "no_maximum"),
        (ll.Poisson(), [0, 0, 0], "boundary"),
        (ll.Uniform(width=1), [3.4, 3.9, 3.2], "non_unique"),
        (ll.Normal(), [2, 2, 2], "no_maximum"),
    ],
)
def test_every_status_is_drawn(model, data, status):
    fit = ll.fit(model, data)
    assert fit.status == status
    assert len(ll.plot_uncertainty(fit, methods=["wald", "profile"])) == len(model.free)
    assert ll.plot_profile(fit)[0].figure is not ll.plot_fit(fit, draws=19)[0].figure
    if np.isfinite(fit.log_likelihood):
        assert "replicates" in words(ll.plot_bootstrap(ll.bootstrap(fit, draws=100, random_seed=0)))


def test_fit_plots_for_mixtures_censoring_and_regression(faithful_fit, line, table):
    assert all(
        word in words(ll.plot_fit(faithful_fit, draws=19)) for word in ("components", "95% DKW")
    )
    assert "fitted mean of y" in words(ll.plot_fit(line[0], draws=19))
    lung = table("lung")
    data = stats.CensoredData.right_censored(lung["time"], lung["died"] == 0)
    steps = ll.plot_fit(ll.fit(ll.Weibull(), data), draws=19)[1].lines[0]
    assert_allclose(steps.get_ydata(), stats.ecdf(data).cdf.evaluate(steps.get_xdata()), atol=1e-6)


def test_studies_draw_from_a_tree():
    study = ll.monte_carlo(ll.Normal(0, 1), n=[5, 20], intervals="wald", draws=200, random_seed=0)
    tree = ll.to_datatree(study)
    assert "Cramér-Rao bound" in words(ll.plot_study(tree))
    [ax] = ll.plot_coverage(tree, estimators="mle.mu")
    limits = study.samples["limits"].sel(estimator="mle.mu", interval="wald", n=5)[:100]
    assert len(ax.lines[0].get_xdata()) == np.sum(limits.prod("ci_bound") > 0)
    assert ll.summary(tree).equals(ll.summary(study))


@pytest.mark.slow
def test_bins_at_the_ends_of_the_support_are_drawn():
    edges, counts = np.linspace(0, 1, 5), np.array([5, 20, 15, 10])
    fit = ll.fit(ll.Beta(), ll.Intervals(edges[:-1], edges[1:]), counts=counts)
    bars = ll.plot_fit(fit, draws=19)[0].patches[0].get_data()
    assert_allclose(bars.edges, edges)
    assert_allclose(bars.values, counts / 50 / 0.25)


def test_a_multivariate_normal_of_one_column_is_drawn_as_its_density():
    y = np.random.default_rng(0).normal(3, 2, (50, 1))
    axes = np.ravel(ll.plot_fit(ll.fit(ll.MvNormal(), y)))
    x, density = axes[0].lines[-1].get_data()
    assert_allclose(density, stats.norm.pdf(x, y.mean(), y.std()), rtol=1e-6)
