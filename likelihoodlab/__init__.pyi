from . import estimators
from .errors import DataError, FitWarning, ModelError
from .estimation.estimate import estimate
from .estimation.estimate_result import Estimate
from .estimation.fit import fit
from .estimation.fit_result import Fit
from .estimation.lazy import Lazy
from .estimators.ecdf import EmpiricalCDF, ecdf
from .models.adapters.wrapping import family
from .models.data.observations import Intervals
from .models.families.bounded import Beta, Uniform, VonMises
from .models.families.categories import Categorical, Ordinal
from .models.families.discrete import Bernoulli, BetaBinomial, Binomial, NegativeBinomial, Poisson
from .models.families.excess_zeros import Hurdle, ZeroInflated
from .models.families.extremes import GEV, GeneralizedPareto, Gumbel
from .models.families.location import Cauchy, Laplace, Logistic, Normal, StudentT
from .models.families.multivariate import MvNormal
from .models.families.positive import Exponential, Gamma, LogNormal, Pareto, Weibull
from .models.family import Family
from .models.formulas.links import Formula
from .models.mixtures.mixture import Mixture
from .plots.fits import plot_fit
from .plots.latent import plot_latent
from .plots.predictions import plot_predictions, plot_return_levels, plot_survival
from .plots.profiles import plot_profile
from .plots.studies import plot_coverage, plot_study
from .plots.uncertainty import plot_bootstrap, plot_uncertainty
from .predictions.contrasts import contrasts
from .predictions.forecast import forecast
from .predictions.marginal_means import marginal_means
from .predictions.membership import membership
from .predictions.new_observations import prediction_interval
from .predictions.predict import predict
from .predictions.simulate import simulate
from .predictions.slopes import slopes
from .report.coefficients import coefficient_table
from .report.tables import compare, summary
from .report.terms import term_tests
from .report.tree import to_datatree
from .solvers import Status
from .studies.bounds import cramer_rao
from .studies.monte_carlo import monte_carlo
from .studies.study import Study
from .uncertainty.derive import derive
from .uncertainty.evaluation import information, log_likelihood, score
from .uncertainty.hypotheses.goodness import goodness_of_fit
from .uncertainty.hypotheses.information_matrix import information_matrix_test
from .uncertainty.hypotheses.likelihood_ratio import lr_test
from .uncertainty.hypotheses.outcome import HypothesisTest
from .uncertainty.hypotheses.quadratic import score_test, wald_test
from .uncertainty.intervals import interval
from .uncertainty.latent_values import latent_values
from .uncertainty.profiles.curves import profile, profile_region
from .uncertainty.resampling.bootstrap import bootstrap
from .uncertainty.resampling.jackknife import Jackknife, jackknife
from .uncertainty.resampling.replicates import Bootstrap
from .uncertainty.residuals import residuals
from .uncertainty.standard_errors import covariance, standard_error

__version__: str

__all__ = [
    "GEV",
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Bootstrap",
    "Categorical",
    "Cauchy",
    "DataError",
    "EmpiricalCDF",
    "Estimate",
    "Exponential",
    "Family",
    "Fit",
    "FitWarning",
    "Formula",
    "Gamma",
    "GeneralizedPareto",
    "Gumbel",
    "Hurdle",
    "HypothesisTest",
    "Intervals",
    "Jackknife",
    "Laplace",
    "Lazy",
    "LogNormal",
    "Logistic",
    "Mixture",
    "ModelError",
    "MvNormal",
    "NegativeBinomial",
    "Normal",
    "Ordinal",
    "Pareto",
    "Poisson",
    "Status",
    "StudentT",
    "Study",
    "Uniform",
    "VonMises",
    "Weibull",
    "ZeroInflated",
    "bootstrap",
    "coefficient_table",
    "compare",
    "contrasts",
    "covariance",
    "cramer_rao",
    "derive",
    "ecdf",
    "estimate",
    "estimators",
    "family",
    "fit",
    "forecast",
    "goodness_of_fit",
    "information",
    "information_matrix_test",
    "interval",
    "jackknife",
    "latent_values",
    "log_likelihood",
    "lr_test",
    "marginal_means",
    "membership",
    "monte_carlo",
    "plot_bootstrap",
    "plot_coverage",
    "plot_fit",
    "plot_latent",
    "plot_predictions",
    "plot_profile",
    "plot_return_levels",
    "plot_study",
    "plot_survival",
    "plot_uncertainty",
    "predict",
    "prediction_interval",
    "profile",
    "profile_region",
    "residuals",
    "score",
    "score_test",
    "simulate",
    "slopes",
    "standard_error",
    "summary",
    "term_tests",
    "to_datatree",
    "wald_test",
]
